//! Clients of a node's gateway.

use std::net::TcpStream;

use anyhow::{Context, Result};
use garoa_harness::Node;
use tungstenite::WebSocket;

use crate::timing::SECOND;

/// Of something in the pipeline.
pub fn url(node: &Node, path: &str) -> String {
    format!("{}/v1/pipelines/p/{path}", node.endpoint("http"))
}

pub fn client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder()
        .no_proxy()
        .tls_built_in_root_certs(false)
        .read_timeout(30 * SECOND)
        .build()?)
}

pub fn socket(node: &Node, path: &str) -> Result<WebSocket<TcpStream>> {
    let socket = TcpStream::connect(("127.0.0.1", node.port("http").context("it has no gateway")?))?;
    socket.set_nodelay(true).and(socket.set_read_timeout(Some(30 * SECOND)))?;
    Ok(tungstenite::client(url(node, path).replacen("http", "ws", 1), socket)?.0)
}
