//! The small script that a connection runs before any call. It finds what the node can run, and reads its time.

use redis::aio::MultiplexedConnection;
use tokio::time::{Instant, sleep};

use super::Deployment;
use super::connection::{Connection, LinkError};
use super::options::Address;
use super::rejection::Rejection;
use super::run::eval;
use super::script::{Form, Script};
use super::time::PERIOD;

#[derive(Clone, Copy)]
pub struct Findings {
    pub form: Form,
    tells_time: bool,
}

/// `form` is the one to try first.
pub async fn probe(
    deployment: &Deployment,
    connection: &mut Connection,
    address: &Address,
    mut form: Form,
) -> Result<Findings, LinkError> {
    // Not the source at first: Redis hangs up on so long a command from a client that has yet to log in.
    let mut with_source = false;
    loop {
        let asked_at = Instant::now();
        let error = match connection.query(&command(deployment, form, with_source)).await {
            Ok(reply) => return Ok(Findings { form, tells_time: set_time(deployment, reply, asked_at) }),
            Err(LinkError::Redis(error)) => error,
            Err(cause) => return Err(cause),
        };
        match Rejection::of(&error, address) {
            Rejection::NoScript if !with_source => with_source = true,
            Rejection::Inspected if form == Form::Plain => form = Form::Literal,
            Rejection::ReadOnly => return Err(LinkError::Demoted),
            Rejection::UnknownCommand => return Err(LinkError::NoScripts),
            // The node works, though the probe's key is not its own.
            Rejection::Moved(..) | Rejection::Ask(_) | Rejection::TryAgain | Rejection::ClusterDown => {
                return Ok(Findings { form, tells_time: false });
            }
            _ => return Err(LinkError::Redis(error)),
        }
    }
}

/// Reads the time whenever no other connection has done so lately. It never ends.
pub async fn follow_time<T>(deployment: &Deployment, mut commands: MultiplexedConnection, mut found: Findings) -> T {
    let Some(keeper) = &deployment.time else { return std::future::pending().await };
    loop {
        sleep(PERIOD).await;
        // A node that did not answer is asked again only if the one that did has stopped, as when a slot moves.
        if keeper.is_older_than(if found.tells_time { PERIOD / 2 } else { 3 * PERIOD }) {
            let asked_at = Instant::now();
            let reply = command(deployment, found.form, true).query_async(&mut commands).await;
            found.tells_time = reply.is_ok_and(|reply| set_time(deployment, reply, asked_at));
        }
    }
}

fn command(deployment: &Deployment, form: Form, with_source: bool) -> redis::Cmd {
    let guess = deployment.time.as_ref().map(|_| deployment.clock.now().to_string()).unwrap_or_default();
    eval(&Script::probe(form), with_source, &[deployment.probe_key.as_bytes()], guess.as_bytes())
}

/// Returns whether the reply was a time.
fn set_time(deployment: &Deployment, reply: redis::Value, asked_at: Instant) -> bool {
    let (Some(keeper), redis::Value::Int(time @ 1..0x1000_0000_0000)) = (&deployment.time, reply) else { return false };
    keeper.set(time.cast_unsigned(), asked_at);
    true
}
