//! An MQTT client at QoS 1. It blocks on its own socket, so that no queue or timer adds to what is measured.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use garoa_harness::Mosquitto;
use rumqttc::mqttbytes::Error;
use rumqttc::{Connect, Packet, PubAck, Publish, QoS, Subscribe};

use crate::timing::SECOND;

/// The most messages that are unacknowledged.
const WINDOW: u16 = 1000;
const MAX_PACKET_BYTES: usize = 2 << 20;

pub struct Mqtt {
    socket: TcpStream,
    unread: BytesMut,
    unwritten: BytesMut,
    last_id: u16,
    unacknowledged: u16,
}

impl Mqtt {
    pub fn connect(broker: &Mosquitto) -> Result<Mqtt> {
        let socket = TcpStream::connect(("127.0.0.1", broker.port))?;
        socket.set_nodelay(true).and(socket.set_read_timeout(Some(30 * SECOND)))?;
        let (unread, unwritten) = Default::default();
        let mut client = Mqtt { socket, unread, unwritten, last_id: 0, unacknowledged: 0 };
        client.ask(Packet::Connect(Connect { keep_alive: 0, ..Connect::new("") }))?;
        Ok(client)
    }

    pub fn subscribe(broker: &Mosquitto, topic: &str) -> Result<Mqtt> {
        let mut client = Mqtt::connect(broker)?;
        client.ask(Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new(topic, QoS::AtLeastOnce) }))?;
        Ok(client)
    }

    pub fn publish(&mut self, topic: &str, payload: &str) -> Result<()> {
        self.await_acknowledgements(WINDOW - 1)?;
        (self.last_id, self.unacknowledged) = (self.last_id % u16::MAX + 1, self.unacknowledged + 1);
        let message = Publish { pkid: self.last_id, ..Publish::new(topic, QoS::AtLeastOnce, payload) };
        self.queue(Packet::Publish(message))?;
        self.flush()
    }

    /// Closing with acknowledgements unread would reset the connection, and could lose messages.
    pub fn finish(mut self) -> Result<()> {
        self.await_acknowledgements(0)
    }

    /// The payload of the next message.
    pub fn receive(&mut self) -> Result<Bytes> {
        let Packet::Publish(message) = self.read()? else { bail!("the broker sent what is no message") };
        self.queue(Packet::PubAck(PubAck::new(message.pkid)))?;
        Ok(message.payload)
    }

    fn await_acknowledgements(&mut self, but_for: u16) -> Result<()> {
        while self.unacknowledged > but_for {
            ensure!(matches!(self.read()?, Packet::PubAck(_)), "the broker sent what is no acknowledgement");
            self.unacknowledged -= 1;
        }
        Ok(())
    }

    fn ask(&mut self, packet: Packet) -> Result<()> {
        self.queue(packet)?;
        self.read().map(drop)
    }

    fn queue(&mut self, packet: Packet) -> Result<()> {
        Ok(packet.write(&mut self.unwritten, MAX_PACKET_BYTES).map(drop)?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.socket.write_all(&self.unwritten.split())?)
    }

    fn read(&mut self) -> Result<Packet> {
        loop {
            match Packet::read(&mut self.unread, MAX_PACKET_BYTES) {
                Err(Error::InsufficientBytes(_)) => self.flush()?,
                packet => return Ok(packet?),
            }
            let mut buffer = [0; 16 << 10];
            let length = self.socket.read(&mut buffer)?;
            ensure!(length > 0, "the broker has hung up");
            self.unread.extend_from_slice(&buffer[..length]);
        }
    }
}
