//! A script's reply that is not what Weir asked for fails its calls, and does no other harm.

use super::rig::forwarder::{Forwarder, Mode};
use crate::support::calls::{each_algorithm, request};
use crate::support::redis::Redis;
use crate::support::replica::Replica;

#[tokio::test]
async fn no_reply_makes_weir_panic_or_hang() {
    let redis = Redis::start();
    let proxy = Forwarder::to(&redis, Mode::Pass);
    let weir = Replica::new(Some(proxy.server()));
    let rule = |(index, limit)| format!("{{key: k{index}, tally: {{name: t{index}}}, rate_limit: {{{limit}}}}}");
    weir.rules(&each_algorithm(9).iter().enumerate().map(rule).collect::<Vec<_>>().join(","));
    weir.decide("k0=a +0").await;

    proxy.set_mode(Mode::Garble);
    let mut verdicts = 0;
    for step in 0..3_000 {
        let cost = ["", "+0", "+7", "-7", "+9007199254740992"][step / 25 % 5];
        // Time moves on, or a remembered refusal would spare Weir the next reply.
        weir.advance(200);
        let call = request(&format!("k{}=a {cost}; k{}=b", step % 5, step / 5 % 5));
        if let Ok(decision) = weir.limiter.reserve(&call).await {
            verdicts += usize::from(decision.admitted == decision.retry_after().is_none());
        }
    }
    assert!((500..2_900).contains(&verdicts), "{verdicts}");

    proxy.set_mode(Mode::Pass);
    assert_eq!(weir.call("k0=c").await, "ok 8");
}
