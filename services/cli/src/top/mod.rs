//! `garoa top`: a live view of rates, lag, response times, hosts and problems.

mod frame;
mod screen;

use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use garoa_monitor::{Meter, Overview, Sample};
use garoa_proto::{NodeName, PipelineName};
use tokio::time::{sleep, timeout};

use self::screen::Screen;
use crate::admin;

#[derive(clap::Args)]
pub struct Args {
    /// Only this pipeline
    pipeline: Option<String>,
    /// Print one view, after one interval, and exit
    #[arg(long)]
    once: bool,
    /// The interval between views, from 100ms to 1m
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    every: Duration,
    /// Also show Garoa's own operators: the dead letters, and the ends of links
    #[arg(long)]
    all: bool,
}

fn interval(text: &str) -> Result<Duration> {
    let every = garoa_plan::parse_duration(text).map_err(anyhow::Error::msg)?;
    ensure!((100..=60_000).contains(&every.as_millis()), "it must be from 100ms to 1m");
    Ok(every)
}

struct Watch<'a> {
    server: &'a str,
    args: &'a Args,
    meter: Meter,
}

impl Watch<'_> {
    async fn look(&mut self) -> Result<Overview> {
        let mut admin = admin::connect(self.server).await?;
        let (time, mut other) = (garoa_nats::now(), admin.clone());
        let name = self.args.pipeline.clone().unwrap_or_default();
        let asking =
            async { tokio::join!(admin.status(PipelineName { name }), other.nodes(NodeName::default())) };
        let (status, nodes) =
            timeout(admin::ANSWER_WITHIN, asking).await.ok().context("the manager does not answer")?;
        Ok(self.meter.read(&Sample {
            time,
            status: admin::answer(status)?,
            nodes: admin::answer(nodes)?.nodes,
        }))
    }

    async fn next(&mut self) -> Result<String> {
        sleep(self.args.every).await;
        Ok(frame::draw(&self.look().await?, self.args.all))
    }
}

/// Only the first look must succeed. After that it waits for a manager that has gone, which is when it is needed.
pub async fn run(args: Args, server: &str) -> Result<()> {
    let mut watch = Watch { server, args: &args, meter: Meter::default() };
    let first = watch.look().await?;
    if args.once {
        return Ok(io::stdout().write_all(watch.next().await?.as_bytes())?);
    }
    if !io::stdout().is_terminal() || std::env::var_os("TERM").is_some_and(|it| it == "dumb") {
        loop {
            match watch.next().await {
                Ok(text) => writeln!(io::stdout(), "{text}")?,
                Err(error) => eprintln!("{error:#}"),
            }
        }
    }

    let mut screen = Screen::open(frame::draw(&first, args.all))?;
    loop {
        let mut next = pin!(watch.next());
        let news = loop {
            tokio::select! {
                news = &mut next => break news,
                goes_on = screen.obey_key() => if !goes_on? {
                    return Ok(());
                },
            }
        };
        screen.show(news)?;
    }
}
