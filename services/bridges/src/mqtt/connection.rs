//! One connection to a broker. It never reconnects, so that nothing is acknowledged on a later one.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt};
use garoa_input::MAX_MESSAGE_BYTES;
use garoa_plan::{Mqtt, MqttVersion};
use rumqttc::{NetworkOptions, Transport};

use super::{Client, Event, Message, v5, v311};
use crate::environment;
use crate::job::{Job, Spec};

pub const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// With this much waiting to be stored, the socket is not read. The library then sends no acknowledgements
/// either, so there must be room for the whole backlog that Mosquitto 2.0 sends at once to a returning client.
const MAX_WAITING_BYTES: usize = 16 << 20;
/// Of a message that is too large, for its dead letter.
pub const KEPT_BYTES: usize = 1024;

/// Ends after its first error.
pub type Events = BoxStream<'static, Result<Event>>;

pub struct Options {
    pub host: String,
    pub port: u16,
    pub transport: Transport,
    pub network: NetworkOptions,
    pub client_id: String,
    pub login: Option<(String, String)>,
    pub is_persistent: bool,
}

pub struct Connection {
    pub client: Box<dyn Client>,
    /// Whether the broker had kept a session for this client.
    pub has_session: bool,
    events: Events,
    waiting: VecDeque<Message>,
    waiting_bytes: usize,
    unsent_acks: usize,
}

/// The deployment keeps two clouds, or a pipeline and its namesake, out of each other's sessions.
pub fn client_id(job: &Job, settings: &Mqtt) -> String {
    let (node, Spec { pipeline, operator, deployment, .. }) = (job.bus.node(), &job.spec);
    match &settings.client_id {
        Some(given) => given.replace("{node}", node.as_str()),
        None => format!("garoa-{node}-{pipeline}-{operator}-{:08x}", *deployment as u32),
    }
}

impl Connection {
    pub async fn open(job: &Job, settings: &Mqtt, is_persistent: bool) -> Result<Connection> {
        let (transport, usual_port) = match settings.url.scheme() {
            "mqtts" => {
                (Transport::tls_with_config(environment::tls(settings.ca_file.as_deref())?.into()), 8883)
            }
            _ => (Transport::Tcp, 1883),
        };
        let password = settings.password_env.as_deref().map(environment::secret).transpose()?;
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        let options = Options {
            host: settings.url.host_str().unwrap_or_default().to_owned(),
            port: settings.url.port().unwrap_or(usual_port),
            transport,
            network,
            client_id: client_id(job, settings),
            login: settings.username.clone().map(|name| (name, password.unwrap_or_default())),
            is_persistent,
        };
        let ((client, mut events), version) = match settings.version {
            MqttVersion::V311 => (v311::client(options), "3.1.1"),
            MqttVersion::V5 => (v5::client(options), "5"),
        };
        let first =
            events.next().await.transpose().with_context(|| format!("cannot connect with MQTT {version}"))?;
        let Some(Event::Connected { has_session }) = first else {
            bail!("the broker did not answer the connection")
        };
        Ok(Connection {
            client,
            has_session,
            events,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            unsent_acks: 0,
        })
    }

    /// The next event that is not a message. Safe to cancel.
    pub async fn event(&mut self) -> Result<Event> {
        match self
            .events
            .next()
            .await
            .context("the connection was lost")?
            .context("the connection was lost")?
        {
            Event::Message(mut message) => {
                if message.size > MAX_MESSAGE_BYTES {
                    message.payload = Bytes::copy_from_slice(&message.payload[..KEPT_BYTES]);
                }
                self.waiting_bytes += weight(&message);
                self.waiting.push_back(message);
            }
            Event::Acknowledged => self.unsent_acks = self.unsent_acks.saturating_sub(1),
            event => return Ok(event),
        }
        Ok(Event::Other)
    }

    pub fn take_message(&mut self) -> Option<Message> {
        self.waiting.pop_front().inspect(|message| self.waiting_bytes -= weight(message))
    }

    /// The next event, once there is room for a message.
    pub async fn event_if_room(&mut self) -> Result<Event> {
        if self.waiting_bytes >= MAX_WAITING_BYTES {
            std::future::pending::<()>().await;
        }
        self.event().await
    }

    pub fn acknowledge(&mut self, packet: u16) -> Result<()> {
        self.unsent_acks += 1;
        self.client.acknowledge(packet)
    }

    /// Whether acknowledgements are still to go out, and there is room for what may come in meanwhile.
    pub fn has_acks_to_send(&self) -> bool {
        self.unsent_acks > 0 && self.waiting_bytes < MAX_WAITING_BYTES
    }
}

fn weight(Message { topic, payload, properties, .. }: &Message) -> usize {
    let properties = properties.iter().map(|it| size_of_val(it) + it.0.len() + it.1.len());
    size_of::<Message>() + topic.len() + payload.len() + properties.sum::<usize>()
}
