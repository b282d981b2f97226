//! `weir explain`.

use serde_json::json;

use super::check::file;
use super::{Ran, run, stdout_json};
use crate::admin::two_per_user;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

fn explain(arguments: &str, env: &[(&str, &str)]) -> Ran {
    let rules = file(&[
        "key: plan, value: free, descriptors: [{key: path, value: '/api/*', LIMIT}]",
        "key: ip, cidr: 10.0.0.0/8, rate_limit: {unlimited: true}",
    ]);
    run(&format!("explain l {arguments}"), &[("l", &rules)], env)
}

#[test]
fn it_shows_the_path_the_limits_and_the_keys() {
    let texts = ["Limited to 1 per day.", "path=/api/*", "wildcard", "l:3", "w1:{d}plan=free,path=/api/a%2Cb|1d."];
    explain("d plan=free,path=/api/a\\,b", &[]).assert(0, &texts);
    explain("d ip=10.1.2.3", &[]).assert(0, &["unlimited", "ip=10.0.0.0/8"]);
    let overridden = stdout_json(&explain("d any=thing --override 5/10minutes --json", &[]));
    assert_eq!(json!([overridden["outcome"], overridden["limits"][0]["text"]]), json!(["limited", "5 per 10 minutes"]));
}

#[test]
fn it_says_where_and_why_matching_stopped() {
    for (subject, cause) in [
        ("dd plan=free", "There is no domain `dd`. Did you mean `d`?"),
        ("d plan=free,pth=/api/x", "No rule under `plan=free` has the key `pth`. Did you mean `path`?"),
        ("d plan=gold", "takes the value `gold`. The values are `free`."),
        ("d plan=free", "It needs a further entry. The keys are `path`."),
        ("d ip=10.0.0.1,user=a", "the descriptor goes on with `user`"),
    ] {
        explain(subject, &[]).assert(1, &[cause]);
    }
    run("explain l d a=b", &[("l", "domain: d\nrules: []")], &[]).assert(3, &["l:2:1: unknown key"]);
}

#[tokio::test]
async fn its_key_is_the_one_that_a_server_with_the_same_settings_writes() {
    let redis = Redis::start();
    for env in [
        [("CACHE_KEY_PREFIX", "p:"), ("WEIR_SHARD_BY", "key=user")],
        [("WEIR_ALGORITHM", "sliding_log"), ("WEIR_SHARD_BY", "")],
    ] {
        redis.run::<()>("FLUSHALL");
        Weir::serve_on(&redis, &two_per_user(), &env).client().await.call("user=a").await;
        let explained = stdout_json(&run("explain l d user=a --json", &[("l", &two_per_user())], &env));
        assert_eq!(json!(redis.keys()), json!([explained["limits"][0]["key"]]));
    }
    explain("d plan=free,path=/api/", &[("REDIS_TYPE", "CLUSTER")]).assert(0, &["w1:d{plan=free,path=/api/}"]);
}
