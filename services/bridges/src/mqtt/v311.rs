//! MQTT 3.1.1.

use anyhow::{Result, bail};
use bytes::BytesMut;
use rumqttc::mqttbytes::Error;
use rumqttc::{
    Connect, ConnectReturnCode, Login, Packet, PubAck, PubRel, Publish, QoS, Subscribe, SubscribeReasonCode,
    Unsubscribe,
};

use super::{Codec, Event, Granted, KEEP_ALIVE_SECONDS, MAX_PACKET_BYTES, Message, Request};

pub struct V311;

impl Codec for V311 {
    fn write(&self, request: Request, out: &mut BytesMut) -> Result<()> {
        let packet = match request {
            Request::Connect { client_id, login, is_persistent } => Packet::Connect(Connect {
                keep_alive: KEEP_ALIVE_SECONDS,
                clean_session: !is_persistent,
                login: login.map(|(username, password)| Login { username, password }),
                ..Connect::new(client_id)
            }),
            Request::Subscribe { id, filter, qos, .. } => {
                Packet::Subscribe(Subscribe { pkid: id, ..Subscribe::new(filter, rumqttc::qos(qos)?) })
            }
            Request::Unsubscribe { id, filter } => {
                Packet::Unsubscribe(Unsubscribe { pkid: id, topics: vec![filter] })
            }
            Request::Publish { id, topic, qos, retain, result } => {
                let (qos, payload) = (rumqttc::qos(qos)?, result.payload.clone());
                Packet::Publish(Publish { dup: false, qos, retain, topic, pkid: id, payload })
            }
            Request::Acknowledge(id) => Packet::PubAck(PubAck::new(id)),
            Request::Release(id) => Packet::PubRel(PubRel::new(id)),
            Request::Ping => Packet::PingReq,
        };
        Ok(packet.write(out, MAX_PACKET_BYTES).map(drop)?)
    }

    fn read(&self, unread: &mut BytesMut) -> Result<Option<Event>> {
        let packet = match Packet::read(unread, MAX_PACKET_BYTES) {
            Err(Error::InsufficientBytes(_)) => return Ok(None),
            packet => packet?,
        };
        Ok(Some(match packet {
            Packet::ConnAck(ack) if ack.code != ConnectReturnCode::Success => {
                bail!("the broker refused: {:?}", ack.code)
            }
            Packet::ConnAck(ack) => {
                Event::Connected(Granted { has_session: ack.session_present, ..Granted::default() })
            }
            Packet::SubAck(ack) => Event::Subscribed(match ack.return_codes.first() {
                Some(SubscribeReasonCode::Success(qos)) => Ok(*qos as u8),
                _ => Err("it gives no reason".into()),
            }),
            Packet::Publish(publish) => Event::Message(Message {
                id: (publish.qos != QoS::AtMostOnce).then_some(publish.pkid),
                topic: publish.topic,
                is_retained: publish.retain,
                payload: publish.payload,
                properties: Vec::new(),
            }),
            Packet::PubRec(ack) => Event::Received(ack.pkid),
            Packet::PubAck(ack) => Event::Published(ack.pkid, Ok(())),
            Packet::PubComp(ack) => Event::Published(ack.pkid, Ok(())),
            Packet::PingResp => Event::Pong,
            _ => Event::Other,
        }))
    }
}
