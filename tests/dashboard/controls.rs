//! What each control does.

use jobgate::{Dashboard, Limit};

use crate::{
    http::{BASIC, BEARER, Site, TOKEN, assert_has, query},
    support::{Bench, by_key},
};

#[tokio::test]
async fn each_control_takes_effect_and_is_recorded() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(200)]).await;
    let site = Site::of(Dashboard::new(gate.clone()).token(TOKEN)).await;
    for (form, limit, what) in [
        ("control=defer", 0, "defer"),
        ("control=allow&allow=5%25", 10, "defer, allowing 5%"),
        ("control=defer&allow=2&for=1h", 4, "defer, allowing 2% for 1h"),
        ("control=ramp&over=7h", 4, "ramp over 7h"),
        ("control=undefer", 200, "undefer"),
        ("control=pause&for=", 0, "pause"),
        ("control=unpause&for=nonsense", 200, "unpause"),
        ("control=limit&to=+3+&for=1H", 3, "limit to 3 for 1h"),
        ("control=clear", 200, "clear the override"),
    ] {
        let answer = site.post("/?group=W", &[BASIC], &format!("{form}&why=a+drill")).await;
        assert_eq!((answer.status, answer.headers["location"].to_str().unwrap()), (303, "?group=W"));
        assert_eq!(gate.scope("W").status().await.unwrap().limit, Limit::from(limit), "{form}");
        let change = gate.changes(1).await.unwrap().remove(0);
        assert_eq!([change.what, change.who, change.why], [what, "on-call", "a drill"]);
    }
    assert_has(
        &site.get("/", &[BASIC]).await.body,
        &["limit to 3 for 1h", "on-call", "a drill", r#"class="marks" d="M"#],
    );

    assert_eq!(site.post(&query(&[("group", "W"), ("key", "")]), &[BEARER], "control=pause").await.status, 303);
    assert_eq!(gate.scope("W").key("").status().await.unwrap().limit, Limit::Paused);
    assert_eq!(gate.scope("W").status().await.unwrap().limit, Limit::from(200));
    assert_eq!(gate.changes(1).await.unwrap()[0].who, "token holder");

    for (form, weight) in [("control=weight&to=+4", Some(4)), ("control=clear_weight", None)] {
        assert_eq!(site.post("/?group=W&key=k", &[BEARER], form).await.status, 303);
        assert_eq!(gate.scope("W").key("k").status().await.unwrap().weight, weight);
    }
}

#[tokio::test]
async fn a_bad_control_says_why_and_changes_nothing() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(1)]).await;
    let site = Site::of(Dashboard::new(gate.clone()).token(TOKEN)).await;
    for (path, form, status, says) in [
        ("/?group=W", "control=limit&to=", 400, "invalid limit"),
        ("/?group=W", "control=allow&allow=101", 400, "from 0 to 100"),
        ("/?group=W", "control=pause&for=10", 400, "a number and a unit"),
        ("/?group=W", "control=pause&for=0s", 400, "invalid duration"),
        ("/?group=W", "control=ramp&over=", 400, "a number and a unit"),
        ("/", "control=defer&worker=+", 400, "must not be blank"),
        ("/", "control=defer&worker=w", 400, "did you mean W?"),
        ("/", "control=defer&worker=Mail&for=soon", 400, "a number and a unit"),
        ("/?group=W&key=k", "control=weight&to=heavy", 400, "from 1 to 100"),
        ("/?group=W", "control=weight&to=2", 400, "for a key"),
        ("/?group=W", "control=purge", 400, "purge"),
        ("/?group=W&key=k", "control=defer", 400, "not a key"),
        ("/", "control=pause", 400, "names no group"),
        ("/?group=w", "control=pause", 404, "did you mean W?"),
    ] {
        let answer = site.post(path, &[BEARER], form).await;
        assert_eq!(answer.status, status, "{form}");
        assert_has(&answer.body, &[says]);
        assert_ne!(answer.body.contains(r#"id="mistake""#), answer.body.contains("Go back"), "{form}");
    }
    assert!(gate.changes(1).await.unwrap().is_empty());
    assert_eq!(gate.status().await.unwrap().groups.len(), 1);
}
