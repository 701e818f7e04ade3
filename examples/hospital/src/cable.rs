//! A device's way to the cloud, which the demo unplugs: the cloud's ports, at another address of loopback.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use garoa_stage::Node;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

pub struct Cable {
    /// For the device's file, in place of the cloud's own URL.
    pub url: String,
    is_plugged: watch::Sender<bool>,
}

impl Cable {
    pub fn to(cloud: &Node) -> Result<Cable> {
        let is_plugged = watch::Sender::new(true);
        for port in ["grpc", "node", "leaf"].into_iter().filter_map(|name| cloud.port(name)) {
            let (listener, is_plugged) =
                (cloud.block_on(TcpListener::bind((ADDRESS, port)))?, is_plugged.subscribe());
            cloud.spawn(async move {
                while let Ok((near, _)) = listener.accept().await {
                    tokio::spawn(carry(near, port, is_plugged.clone()));
                }
            });
        }
        let port = cloud.port("node").context("the cloud has no URL")?;
        Ok(Cable { url: format!("http://{ADDRESS}:{port}"), is_plugged })
    }

    pub fn plug(&self, is_in: bool) {
        self.is_plugged.send_replace(is_in);
    }
}

async fn carry(mut near: TcpStream, port: u16, mut is_plugged: watch::Receiver<bool>) -> Result<()> {
    let mut far = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    tokio::select! {
        biased;
        _ = is_plugged.wait_for(|is_plugged| !is_plugged) => {}
        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
    }
    Ok(())
}
