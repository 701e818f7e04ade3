//! Who may call the admin API: an admin and, for what its gateway's dashboard shows, the node itself.

use std::task::{Context, Poll};

use garoa_credentials::{Caller, Guard, Role};
use tonic::codegen::{Service, http};
use tonic::server::NamedService;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;

const FOR_THE_GATEWAY: [&str; 4] = ["Status", "Nodes", "History", "Health"];

/// An interceptor is not told the method, so there is one for each kind.
#[derive(Clone)]
pub struct Door<S> {
    for_admins: S,
    for_the_gateway_too: S,
}

pub fn around<S: Clone>(
    admin: S,
    guard: &Guard,
) -> Door<InterceptedService<S, impl Interceptor + Clone + use<S>>> {
    let admit = |also: Option<Caller>| {
        let is_allowed = move |caller: &Caller| caller.role == Role::Admin || Some(caller) == also.as_ref();
        InterceptedService::new(admin.clone(), guard.only(is_allowed))
    };
    Door {
        for_admins: admit(None),
        for_the_gateway_too: admit(guard.credentials().map(|own| own.caller.clone())),
    }
}

impl<S: NamedService> NamedService for Door<S> {
    const NAME: &str = S::NAME;
}

impl<B, S: Service<http::Request<B>>> Service<http::Request<B>> for Door<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        std::task::ready!(self.for_admins.poll_ready(context))?;
        self.for_the_gateway_too.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<B>) -> S::Future {
        match request.uri().path().strip_prefix("/garoa.v1.Admin/") {
            Some(method) if FOR_THE_GATEWAY.contains(&method) => self.for_the_gateway_too.call(request),
            _ => self.for_admins.call(request),
        }
    }
}
