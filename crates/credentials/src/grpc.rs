//! Both ends of a gRPC connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::StreamExt;
use garoa_access::Caller;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tonic::transport::server::{Router, TcpConnectInfo, TcpIncoming, TlsConnectInfo};
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Request, Status};

use crate::{Expected, Guard};

/// For a connection to show its credentials, even over a slow link, and how many may be at that at once.
pub const HANDSHAKE_WITHIN: Duration = Duration::from_secs(15);
pub const HANDSHAKES: usize = 512;

const HTTP2: &str = "h2";

/// Something answers, and TLS has found fault with it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Distrusted(String);

impl Guard {
    /// With credentials, it hangs up on a connection that has no certificate of the deployment.
    pub async fn serve(&self, router: Router, incoming: TcpIncoming) -> Result<()> {
        let incoming = incoming.with_nodelay(Some(true));
        let Some(acceptor) = self.acceptor(true, &[HTTP2])? else {
            return Ok(router.serve_with_incoming(incoming).await?);
        };
        let shake = |tcp: io::Result<TcpStream>| {
            let accepting = tcp.map(|tcp| timeout(HANDSHAKE_WITHIN, acceptor.accept(tcp)));
            async {
                accepting.ok()?.await.ok()?.ok().filter(|it| it.get_ref().1.peer_certificates().is_some())
            }
        };
        let shaken = incoming.map(shake).buffer_unordered(HANDSHAKES);
        Ok(router
            .serve_with_incoming(shaken.filter_map(|tls| std::future::ready(tls.map(io::Result::Ok))))
            .await?)
    }

    /// An interceptor, which leaves the [`Caller`] among the request's extensions.
    pub fn only<F: Fn(&Caller) -> bool + Clone>(
        &self,
        is_allowed: F,
    ) -> impl Fn(Request<()>) -> Result<Request<()>, Status> + Clone + use<F> {
        let guard = self.clone();
        move |mut request| {
            if guard.credentials.is_none() {
                return Ok(request);
            }
            let chain =
                request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>().and_then(|it| it.peer_certs());
            let caller = guard.admit(chain.as_deref().and_then(|chain| chain.first()), None);
            let caller = caller.map_err(|refused| Status::unauthenticated(refused.to_string()))?;
            if !is_allowed(&caller) {
                return Err(Status::permission_denied(format!("{caller} may not make this call")));
            }
            request.extensions_mut().insert(caller);
            Ok(request)
        }
    }

    /// The URL's scheme must be `http`, and with credentials it speaks TLS all the same.
    pub async fn dial(&self, endpoint: &Endpoint, expected: Expected) -> Result<Channel> {
        let connected = match self.client_config(expected)? {
            None => endpoint.connect().await,
            Some(mut config) => {
                config.alpn_protocols = vec![HTTP2.into()];
                let tls = TlsConnector::from(Arc::new(config));
                endpoint.connect_with_connector(tower::service_fn(move |uri| connect(tls.clone(), uri))).await
            }
        };
        connected.map_err(|error| {
            let error = anyhow!(error);
            let cause = error.root_cause();
            match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
                Some(io::ErrorKind::InvalidData) => Distrusted(cause.to_string()).into(),
                _ => anyhow!("{cause}"),
            }
        })
    }
}

async fn connect(
    tls: TlsConnector,
    uri: Uri,
) -> io::Result<TokioIo<tokio_rustls::client::TlsStream<TcpStream>>> {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let tcp = TcpStream::connect((host.as_str(), uri.port_u16().unwrap_or(443))).await?;
    tcp.set_nodelay(true)?;
    Ok(TokioIo::new(tls.connect(ServerName::try_from(host).map_err(io::Error::other)?, tcp).await?))
}
