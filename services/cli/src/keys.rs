//! `garoa keys`: a deployment's keys, and the credentials that they issue.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use garoa_access::{Authority, Caller, Keys, Role};
use garoa_credentials::{read_record, write_enrolment, write_record};
use garoa_plan::{CLOUD, Layer, subject};
use garoa_proto::Revocation;

use crate::admin;

const AUTHORITY: &str = "authority.json";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a deployment's keys, with credentials for the cloud and for a first admin
    Create {
        /// A folder that has no keys yet
        keys: PathBuf,
        /// The host names or IP addresses at which clients reach the cloud, besides loopback
        #[arg(long, value_delimiter = ',')]
        address: Vec<String>,
    },
    /// Issue credentials, into a new folder among the keys
    Enrol {
        keys: PathBuf,
        /// A node's name, or the sender and the key that a client is
        name: String,
        /// A client may be `publisher,subscriber`
        #[arg(long, value_enum, value_delimiter = ',', default_value = "device")]
        role: Vec<Word>,
        /// Let a subscriber read every key's results, and not only its own; or a viewer see results and dead letters
        #[arg(long)]
        all_keys: bool,
        /// The host names or IP addresses at which clients reach a node, besides loopback
        #[arg(long, value_delimiter = ',')]
        address: Vec<String>,
        /// Another folder, which must not exist yet
        #[arg(long)]
        out: Option<PathBuf>,
    },
    /// Cut off everything that has been issued to a name so far. The cloud tells the other nodes
    Revoke { name: String },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Word {
    Admin,
    Cloud,
    Fog,
    Device,
    Publisher,
    Subscriber,
    Viewer,
}

impl Command {
    pub async fn run(self, server: &str) -> Result<()> {
        match self {
            Command::Create { keys, address } => {
                ensure!(!keys.join(AUTHORITY).exists(), "{} has a deployment's keys already", keys.display());
                let authority = Authority::new()?;
                let first = [(CLOUD, Role::Node(Layer::Cloud), &address[..]), ("admin", Role::Admin, &[])];
                let [cloud, admin] =
                    first.map(|(name, role, address)| authority.enrol(&caller(name, role), address));
                let enrolments = [(CLOUD, cloud?), ("admin", admin?)];
                let made = DirBuilder::new().recursive(true).mode(0o700).create(&keys);
                made.with_context(|| format!("cannot make {}", keys.display()))?;
                write_record(&keys.join(AUTHORITY), &authority)?;
                for (name, enrolment) in enrolments {
                    write_enrolment(&keys.join(name), &enrolment)?;
                    println!("{}", keys.join(name).display());
                }
            }
            Command::Enrol { keys, name, role: words, all_keys, address, out } => {
                let enrolment = authority(&keys)?.enrol(&caller(&name, role(words, all_keys)?), &address)?;
                let folder = out.unwrap_or_else(|| keys.join(subject::token(Some(&name))));
                write_enrolment(&folder, &enrolment)?;
                println!("{}", folder.display());
            }
            Command::Revoke { name } => {
                let revocation = Revocation { name: name.clone(), issued_until: garoa_nats::now() };
                admin::answer(admin::connect(server).await?.revoke(revocation).await)?;
                println!("Everything issued to {name:?} so far is revoked");
                eprintln!("Check the spelling: the cloud has no list of the names that were enrolled");
            }
        }
        Ok(())
    }
}

fn authority(keys: &Path) -> Result<Authority> {
    read_record(&keys.join(AUTHORITY)).context("`garoa keys create` makes a deployment's keys")
}

fn caller(name: &str, role: Role) -> Caller {
    Caller { name: name.to_owned(), role, issued: garoa_nats::now() }
}

fn role(mut words: Vec<Word>, all_keys: bool) -> Result<Role> {
    words.sort();
    let reads = words.contains(&Word::Subscriber) || words.contains(&Word::Viewer);
    ensure!(!all_keys || reads, "--all-keys is for a subscriber or a viewer");
    let subscribes = Some(if all_keys { Keys::All } else { Keys::Own });
    Ok(match words[..] {
        [Word::Admin] => Role::Admin,
        [Word::Cloud] => Role::Node(Layer::Cloud),
        [Word::Fog] => Role::Node(Layer::Fog),
        [Word::Device] => Role::Node(Layer::Device),
        [Word::Publisher] => Role::Client { publishes: true, subscribes: None },
        [Word::Subscriber] => Role::Client { publishes: false, subscribes },
        [Word::Publisher, Word::Subscriber] => Role::Client { publishes: true, subscribes },
        [Word::Viewer] => Role::Viewer { reads_events: all_keys },
        _ => bail!("only `publisher` and `subscriber` go together"),
    })
}
