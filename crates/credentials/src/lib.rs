//! Credentials as they lie in a folder, and what is built from them: TLS, and a node's [`Guard`].

mod folder;
mod grpc;
mod guard;
mod tls;

pub use folder::{Credentials, read_record, sync_folder_of, write_enrolment, write_record};
pub use garoa_access::{Caller, Revoked, Role};
pub use grpc::{Distrusted, HANDSHAKE_WITHIN, HANDSHAKES};
pub use guard::{Guard, Refused};
pub use tls::Expected;

/// Names the folder of credentials, for commands and for a node's own processes.
pub const FOLDER_VARIABLE: &str = "GAROA_CREDENTIALS";

/// Holds [`Guard::secret`], which is new at each start.
const SECRET_VARIABLE: &str = "GAROA_NODE_SECRET";
