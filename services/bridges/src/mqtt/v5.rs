//! MQTT 5.

use anyhow::{Context, Result, bail};
use bytes::BytesMut;
use garoa_nats::header;
use rumqttc::v5::mqttbytes::v5::{
    ConnAck, Connect, ConnectProperties, ConnectReturnCode, Filter, Login, Packet, PingReq, PubAck,
    PubAckReason, PubRecReason, PubRel, Publish, PublishProperties, RetainForwardRule, Subscribe,
    SubscribeReasonCode, Unsubscribe,
};
use rumqttc::v5::mqttbytes::{self, Error, QoS};

use super::{Codec, Event, Granted, KEEP_ALIVE_SECONDS, Message, Refusal, Request, SESSION_SECONDS};

/// What a broker may send before it has an acknowledgement. Each round of those waits for the disk once.
const IN_FLIGHT: u16 = 1000;

pub struct V5;

impl Codec for V5 {
    fn write(&self, request: Request, out: &mut BytesMut) -> Result<()> {
        let level = |qos| mqttbytes::qos(qos).context("there is no such QoS");
        let packet = match request {
            Request::Connect { client_id, login, is_persistent } => {
                let properties = Some(ConnectProperties {
                    session_expiry_interval: is_persistent.then_some(SESSION_SECONDS),
                    receive_maximum: Some(IN_FLIGHT),
                    ..ConnectProperties::new()
                });
                let connect = Connect {
                    keep_alive: KEEP_ALIVE_SECONDS,
                    client_id,
                    clean_start: !is_persistent,
                    properties,
                };
                Packet::Connect(connect, None, login.map(|(username, password)| Login { username, password }))
            }
            Request::Subscribe { id, filter, qos, wants_retained } => {
                let retain_forward_rule = if wants_retained {
                    RetainForwardRule::OnEverySubscribe
                } else {
                    RetainForwardRule::Never
                };
                let filters = vec![Filter { retain_forward_rule, ..Filter::new(filter, level(qos)?) }];
                Packet::Subscribe(Subscribe { pkid: id, filters, properties: None })
            }
            Request::Unsubscribe { id, filter } => {
                Packet::Unsubscribe(Unsubscribe { pkid: id, filters: vec![filter], properties: None })
            }
            Request::Publish { id, topic, qos, retain, result } => {
                let properties = Some(PublishProperties {
                    content_type: Some("application/json".into()),
                    user_properties: vec![
                        (header::ID.into(), result.id.clone()),
                        (header::PATH.into(), result.path.clone()),
                    ],
                    ..PublishProperties::default()
                });
                let (qos, topic, payload) = (level(qos)?, topic.into(), result.payload.clone());
                Packet::Publish(Publish { dup: false, qos, retain, topic, pkid: id, payload, properties })
            }
            Request::Acknowledge(id) => Packet::PubAck(PubAck::new(id, None)),
            Request::Release(id) => Packet::PubRel(PubRel::new(id, None)),
            Request::Ping => Packet::PingReq(PingReq),
        };
        Ok(packet.write(out, None).map(drop)?)
    }

    fn read(&self, unread: &mut BytesMut) -> Result<Option<Event>> {
        let packet = match Packet::read(unread, None) {
            Err(Error::InsufficientBytes(_)) => return Ok(None),
            packet => packet?,
        };
        Ok(Some(match packet {
            Packet::ConnAck(ack) if ack.code != ConnectReturnCode::Success => {
                bail!("the broker refused: {:?}", ack.code)
            }
            Packet::ConnAck(ack) => Event::Connected(granted(ack)),
            Packet::Disconnect(it) => bail!("the broker hung up: {:?}", it.reason_code),
            Packet::SubAck(ack) => Event::Subscribed(match ack.return_codes.first() {
                Some(SubscribeReasonCode::Success(qos)) => Ok(*qos as u8),
                code => Err(code.map(|code| format!("{code:?}")).unwrap_or_default()),
            }),
            Packet::Publish(publish) => Event::Message(Message {
                id: (publish.qos != QoS::AtMostOnce).then_some(publish.pkid),
                topic: String::from_utf8_lossy(&publish.topic).into_owned(),
                is_retained: publish.retain,
                payload: publish.payload,
                properties: publish.properties.map(|it| it.user_properties).unwrap_or_default(),
            }),
            Packet::PubAck(ack) => match ack.reason {
                PubAckReason::Success | PubAckReason::NoMatchingSubscribers => {
                    Event::Published(ack.pkid, Ok(()))
                }
                reason => Event::Published(ack.pkid, Err(refusal(format!("{reason:?}")))),
            },
            Packet::PubRec(ack) => match ack.reason {
                PubRecReason::Success | PubRecReason::NoMatchingSubscribers => Event::Received(ack.pkid),
                reason => Event::Published(ack.pkid, Err(refusal(format!("{reason:?}")))),
            },
            Packet::PubComp(ack) => Event::Published(ack.pkid, Ok(())),
            Packet::PingResp(_) => Event::Pong,
            _ => Event::Other,
        }))
    }
}

fn granted(ConnAck { session_present: has_session, properties, .. }: ConnAck) -> Granted {
    properties.map_or(Granted { has_session, ..Granted::default() }, |it| Granted {
        has_session,
        session_seconds: it.session_expiry_interval,
        keep_alive_seconds: it.server_keep_alive,
        qos: it.max_qos,
        forbids_retain: it.retain_available == Some(0),
        in_flight: it.receive_max,
        packet_bytes: it.max_packet_size,
    })
}

/// By name, since the library has the same reasons in two types.
fn refusal(reason: String) -> Refusal {
    let is_final = matches!(reason.as_str(), "NotAuthorized" | "TopicNameInvalid" | "PayloadFormatInvalid");
    Refusal { reason: format!("the broker refused it: {reason}"), is_final }
}
