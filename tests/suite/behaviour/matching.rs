//! Which rule a descriptor takes, and which descriptors share a counter.

use weir::{Descriptor, Request};

use crate::support::replica::Replica;

fn hourly(selector: &str, count: u64) -> String {
    format!("{{{selector}, rate_limit: {{unit: hour, requests_per_unit: {count}}}}}")
}

pub async fn any_bytes_are_limited_like_others(weir: &Replica) {
    weir.rules(&[hourly("key: a", 1), hourly("key: a_b", 1)].join(","));
    let long = |last| [vec![b'x'; 60_000], vec![last]].concat();
    let values: [&[u8]; 10] = [b"", b"b_c", b"\xff", b"\xfe", b"\0", b"{}", b"}{x}", b"%FF", &long(1), &long(2)];
    let entries: Vec<(&[u8], &[u8])> =
        values.into_iter().map(|value| (&b"a"[..], value)).chain([(&b"a_b"[..], &b"c"[..])]).collect();
    for admitted in [true, false] {
        for &entry in &entries {
            let decision = weir.limiter.check(&Request::new("d", [Descriptor::new([entry])])).await.unwrap();
            assert_eq!(decision.admitted, admitted, "{:?}", &entry.1[..entry.1.len().min(8)]);
        }
    }
}

pub async fn entries_take_the_most_exact_rule(weir: &Replica) {
    let rules = [
        hourly("key: ip", 100),
        hourly("key: ip, value: '10.*'", 200),
        hourly("key: ip, value: '1*', share_threshold: true", 300),
        hourly("key: ip, cidr: 10.1.0.0/16", 400),
        hourly("key: ip, cidr: [10.1.2.0/24, '2001:db8::/32']", 500),
        hourly("key: ip, value: 10.1.2.3", 600),
        format!(
            "{{key: plan, descriptors: [{}, {{key: free, rate_limit: {{unlimited: true}}}}]}}",
            hourly("key: user", 5)
        ),
    ];
    weir.rules(&rules.join(","));
    let call = "ip=9.9.9.9; ip=10.9.9.9; ip=10.1.x; ip=10.1.9.9; ip=10.1.2.9; ip=2001:db8::1; ip=10.1.2.3";
    assert_eq!(weir.call(call).await, "ok 99 199 199 399 499 499 599");
    assert_eq!(weir.call("ip=11; ip=12; ip=1*; ip=13 @9/hour").await, "ok 299 298 297 8");
    assert_eq!(
        weir.call("plan=a; plan=a,user=b; plan=a,user=b,x=y; plan=a,free=1; other=1").await,
        "ok - 4 - unlimited -"
    );
}

pub async fn addresses_are_counted_alone_by_range_or_by_subnet(weir: &Replica) {
    let rules = [
        hourly("key: each, cidr: ['::ffff:10.0.0.0/104', '2001:db8::/32']", 10),
        hourly("key: range, cidr: [10.0.0.0/8, 11.0.0.0/8], share_threshold: true", 10),
        hourly("key: range", 10),
        hourly("key: subnet, group_by_prefix: {v6: 64}", 10),
    ];
    weir.rules(&rules.join(","));
    assert_eq!(weir.call("each=10.0.0.1; each=::ffff:10.0.0.1; each=10.0.0.2").await, "ok 9 8 9");
    assert_eq!(weir.call("each=2001:db8::1; each=2001:DB8:0::1; each=11.0.0.1").await, "ok 9 8 -");
    assert_eq!(weir.call("range=10.0.0.1; range=10.9.9.9; range=11.0.0.1; range=10.0.0.0/8").await, "ok 9 8 9 9");
    assert_eq!(weir.call("subnet=2001:db8::1; subnet=2001:db8::2:2; subnet=2001:db8:0:1::1").await, "ok 9 8 9");
    assert_eq!(
        weir.call("subnet=::ffff:10.0.0.1; subnet=::ffff:10.0.0.2; subnet=10.0.0.2; subnet=x").await,
        "ok 9 9 8 9"
    );
}

pub async fn a_replaced_limit_drops_out(weir: &Replica) {
    weir.rules(
        "{key: user, rate_limits: [{name: base, unit: hour, requests_per_unit: 1}, {unit: day, requests_per_unit: 9}]},
         {key: team, rate_limit: {name: base, unit: hour, requests_per_unit: 1}},
         {key: vip, rate_limit: {unlimited: true, replaces: [{name: base}]}}",
    );
    assert_eq!(weir.call("user=a; team=a; vip=a").await, "ok 8 - unlimited");
    assert_eq!(weir.call("user=a; team=a").await, "ok 0 0");
}
