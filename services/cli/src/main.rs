use clap::Parser;

#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Option<garoa_eval::Command>,
}

fn main() -> anyhow::Result<()> {
    Cli::parse().command.map_or(Ok(()), garoa_eval::Command::run)
}
