//! Calls over one link: HTTP by hyper, with a stream for each call.
//!
//! `rpc serve ADDRESS` answers until it is killed. `rpc call ADDRESS` makes 2,000 calls at once.
//! That is more than the arena holds, so some wait their turn, and none fails for that.

use std::env;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response, client, server};
use hyper_util::rt::TokioIo;
use ringweir::handles::{Cores, Link};
use ringweir::{Config, Dial};
use tokio::task::JoinSet;
use tokio::time::timeout;

const CALLS: usize = 2000;

async fn shout(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let text = request.into_body().collect().await?.to_bytes();
    Ok(Response::new(text.to_ascii_uppercase().into()))
}

async fn serve_link(link: Link) -> Result<()> {
    while let Some(stream) = link.accept_stream().await? {
        let http = server::conn::http1::Builder::new();
        // A call that fails or is cancelled ends only its own task.
        tokio::spawn(http.serve_connection(TokioIo::new(stream), service_fn(shout)));
    }
    Ok(())
}

async fn serve(cores: &Cores, address: &str) -> Result<()> {
    println!("serving on {}", cores.listen_on(address)?);
    loop {
        let link = cores.accept().await?;
        tokio::spawn(async {
            if let Err(error) = serve_link(link).await {
                eprintln!("lost a client: {error}");
            }
        });
    }
}

/// Dropping the future cancels the call.
async fn call(link: &Link, text: String) -> Result<Bytes> {
    let stream = TokioIo::new(link.open_stream().await?);
    let (mut sender, connection) = client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::post("/shout").body(Full::new(Bytes::from(text)))?;
    let response = sender.send_request(request).await?;
    Ok(response.into_body().collect().await?.to_bytes())
}

async fn call_many(cores: &Cores, address: &str) -> Result<()> {
    let link = cores.connect(Dial::parse(address)?).await?;
    let mut calls = JoinSet::new();
    for number in 0..CALLS {
        let link = link.clone();
        calls.spawn(async move {
            let reply = call(&link, format!("call {number}"));
            let reply = timeout(Duration::from_secs(60), reply).await??;
            ensure!(reply == format!("CALL {number}"), "a wrong reply");
            Ok(())
        });
    }
    calls.join_all().await.into_iter().collect::<Result<()>>()?;
    link.close().await?;
    println!("{CALLS} calls answered");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let cores = Cores::start(Config::default())?;
    match &env::args().collect::<Vec<_>>()[1..] {
        [role, address] if role == "serve" => serve(&cores, address).await,
        [role, address] if role == "call" => call_many(&cores, address).await,
        _ => bail!("usage: rpc serve ADDRESS, or rpc call ADDRESS"),
    }
}
