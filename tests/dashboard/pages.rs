//! What the pages show.

use std::time::Duration;

use axum::Router;
use jobgate::{Dashboard, Gate, Rate, Rule, testing::eventually};
use serde_json::json;

use crate::{
    http::{Site, assert_has, query},
    support::{Bench, by_key, enqueue, job, keyed, redis, resume_loop, start},
};

#[tokio::test]
async fn groups_lead_to_keys_and_keys_to_jobs() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(2)]).await;
    enqueue(&gate, (0..5).map(|id| keyed(format!("job-{id}"), "big"))).await;
    enqueue(&gate, [keyed("other", "small")]).await;
    let _running = start(&gate, bench.pop().await).await.unwrap();
    let site = Site::of(Dashboard::new(gate.clone())).await;

    let why = ["in the queue default: no consumer reads it", "the key big is at its limit of 2 (1 running, 1 ready)"];
    let (overview, group, key) =
        (site.page("/").await, site.page("/?group=W").await, site.page("/?group=W&key=big").await);
    for page in [&overview, &group, &key] {
        assert_has(page, &why);
        assert_has(page, &[r#"id="parked">3<"#, r#"id="running">1<"#, r#"class="parked line" d="M"#]);
    }
    assert_has(&overview, &[r#"href="?group=W""#]);
    assert!(group.find("key=big").unwrap() < group.find("key=small").unwrap());
    let holder = format!("{}, process {}", gethostname::gethostname().to_string_lossy(), std::process::id());
    let order = ["running-jobs", "job-0", &holder, "ready-jobs", "job-1", "parked-jobs", "job-2", "job-4"];
    assert!(order.map(|text| key.find(text).expect(text)).is_sorted());
    assert!(!key.contains("other"));

    let _fetched = start(&gate, bench.pop().await).await.unwrap();
    assert_has(&site.page("/?group=W&key=big").await, &["jobgate limit W big --to 4 --for 1h"]);
}

#[tokio::test]
async fn a_shared_group_shows_its_workers_and_their_jobs() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::group("G").limit(0), Rule::worker("A").in_group("G"), by_key().in_group("G")]).await;
    enqueue(&gate, [job("keyless", "A", json!([])), keyed("keyed", "k")]).await;
    assert!(start(&gate, job("bad-key", "W", json!([]))).await.is_err());
    let site = Site::of(Dashboard::new(gate)).await;
    let links = [r#"href="?group=A""#, r#"href="?group=W""#, "without a key", "group limit 0 (constant)", "bad-key"];
    assert_has(&site.page("/?group=G").await, &links);
    assert_has(&site.page("/?group=A").await, &["keyless"]);
    for state in ["set-aside", "set_aside", "Set-Aside"] {
        assert_has(&site.page(&format!("/?group=G&state={state}")).await, &["bad-key", "no argument 0"]);
    }
    assert_has(&site.get("/?group=G&state=aside", &[]).await.body, &["running, ready, parked, set-aside"]);
    assert_has(&site.page("/").await, &["1 set aside"]);
}

#[tokio::test]
async fn in_a_group_of_several_workers_each_page_has_the_controls_that_act_on_it() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::group("G").limit(9), Rule::worker("A").in_group("G"), by_key().in_group("G")]).await;
    let site = Site::of(Dashboard::new(gate.clone()).operators(|_| Some("ana".into()))).await;
    for (path, form) in [
        ("/?group=G", "control=limit&to=4&why=for+the+group"),
        ("/?group=G", "control=pause&for=2h&why=over+the+limit"),
        ("/?group=A", "control=defer&why=for+A"),
        ("/?group=W&key=k", "control=limit&to=1&why=for+the+key"),
    ] {
        assert_eq!(site.post(path, &[], form).await.status, 303, "{form}");
    }
    enqueue(&gate, [job("of-a", "A", json!([])), keyed("of-w", "k")]).await;
    assert!(start(&gate, job("bad-key", "W", json!([]))).await.is_err());

    let reasons = ["for the group", "over the limit", "for A", "for the key"];
    for (path, listed, buttons) in [
        ("/?group=G", [true, true, true, false], &["unpause", "clear"][..]),
        ("/?group=A", [true, true, true, false], &["undefer"]),
        ("/?group=W", [true, true, false, false], &[]),
        ("/?group=G&key=k", [true, true, true, true], &["clear"]),
    ] {
        let page = site.page(path).await;
        let layers = page.split(r#"id="layers""#).nth(1).unwrap().split("</section>").next().unwrap();
        assert_eq!(reasons.map(|reason| layers.contains(reason)), listed, "{path}");
        assert_has(layers, &["<strong>paused</strong>, ends in 1h 59m", "ana, "]);
        let ending = layers.split(r#"name="control" value=""#).skip(1).map(|rest| rest.split('"').next().unwrap());
        assert_eq!(Vec::from_iter(ending), buttons, "{path}");
        assert_eq!(page.contains("defer-form"), !path.contains("=G"), "{path}");
        assert_eq!(page.contains("1 job is set aside"), ["/?group=G", "/?group=W"].contains(&path), "{path}");
    }
    for (path, form) in [("/?group=G", "control=defer"), ("/", "control=defer&worker=G")] {
        let answer = site.post(path, &[], form).await;
        assert!(answer.status == 400 && answer.body.contains("a group"), "{answer:?}");
    }
}

#[tokio::test]
async fn what_jobs_ask_for_is_shown() {
    const HOUR: Duration = Duration::from_secs(3600);
    let bench = Bench::new();
    let rule = by_key().key_limit(2).priority(|job| Ok(job.arg::<String>(1)?.parse()?)).cost(|job| Ok(job.arg(2)?));
    let rates = ["10/h", "20/d"].map(|rate| rate.parse::<Rate>().unwrap().with_burst(5).unwrap());
    let gate = bench.gate([rule.key_rates(rates).unique(|job| Ok(format!("secret-{}", job.id())))]).await;
    let running = start(&gate, job("dear", "W", json!(["a", "low", 25]))).await.unwrap();
    running.lease.back_off(HOUR).unwrap();
    let _ = running.end().await;
    enqueue(&gate, [job("urgent", "W", json!(["a", "high", 1]))]).await;
    let _held = gate.permit("W", json!(["b", "normal", 1]), Duration::ZERO).await.unwrap();
    gate.scope("W").key("a").override_weight(Some(4)).await.unwrap();
    let site = Site::of(Dashboard::new(gate.clone())).await;

    let shows_a_waiter = async || site.page("/?group=W&key=a").await.contains("1 waiting for a permit");
    tokio::select! {
        _ = gate.permit("W", json!(["a", "normal", 1]), HOUR) => unreachable!("the key is held"),
        () = eventually("the waiter is shown", shows_a_waiter) => {}
    }
    let (group, key) = (site.page("/?group=W").await, site.page("/?group=W&key=a").await);
    for page in [&group, &key] {
        assert_has(page, &["back-off, ends in 59m", "rate 10/1h, burst 5 (debt of 20", "rate 20/", "weight 4"]);
        assert_has(page, &["1 parked at high priority · 1 parked at low priority"]);
    }
    assert_has(&group, &["unique jobs", "1 running under a permit"]);
    assert_has(&key, &[">high priority<", ">cost 25<", ">1 back-off<", ">unique<"]);
    assert_has(&site.page("/?group=W&key=b").await, &[">permit<"]);
    assert!(!key.contains("secret"));
    let with_args = Site::of(Dashboard::new(gate).show_args(true)).await;
    assert_has(&with_args.page("/?group=W&key=a").await, &["unique as secret-dear"]);
}

#[tokio::test]
async fn long_lists_are_paged_and_never_scanned() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    enqueue(&gate, (0..1000).map(|id| keyed(id, &format!("k{id}")))).await;
    enqueue(&gate, (0..60).map(|id| keyed(format!("job-{id}"), "big"))).await;
    let site = Site::of(Dashboard::new(gate)).await;
    redis::<()>(&bench.redis, &["CONFIG", "RESETSTAT"]);

    assert_has(&site.page("/").await, &[r#"id="parked">1,060<"#]);
    let (first, last) = (site.page("/?group=W").await, site.page("/?group=W&skip=1000").await);
    assert_eq!([&first, &last].map(|page| page.matches(";key=").count()), [25, 1]);
    assert!(first.contains("skip=25") && !first.contains(r#"rel="prev""#));
    assert!(last.contains("skip=975") && !last.contains(r#"rel="next""#));

    assert_has(&site.page("/?group=W&key=big").await, &["job-7", "state=parked"]);
    let rest = site.page("/?group=W&key=big&state=parked&skip=50").await;
    assert_eq!((rest.matches("<code>job-").count(), rest.contains("job-50")), (10, true));
    assert_has(&site.page("/?group=W&state=parked").await, &["jobgate jobs W --state parked"]);
    assert_has(&site.page("/?group=W&skip=4294967295").await, &["Previous"]);

    let commands: String = redis(&bench.redis, &["INFO", "commandstats"]);
    assert!(commands.contains("cmdstat_zrange") && !commands.contains("scan"), "{commands}");
}

#[tokio::test]
async fn it_works_wherever_it_is_nested() {
    let bench = Bench::new();
    let router = Dashboard::new(bench.gate([by_key()]).await).router().unwrap();
    let app = Router::new().nest("/a", router.clone()).nest("/b/", router.clone()).nest("/{tenant}/c", router.clone());
    let site = Site::serving(app.nest_service("/d/e", router)).await;
    for path in ["/a", "/b/", "/t1/c", "/d/e", "/d/e/"] {
        let page = site.page(path).await;
        let links = Vec::from_iter(["href=\"", "src=\""].iter().flat_map(|attribute| page.split(attribute).skip(1)));
        assert_eq!(links.len(), 5, "{page}");
        for link in links {
            let base = url::Url::parse(&format!("http://localhost{path}")).unwrap();
            site.page(&base.join(link.split('"').next().unwrap()).unwrap()[url::Position::BeforePath..]).await;
        }
        assert_has(&site.page(&format!("{}/metrics", path.trim_end_matches('/'))).await, &["jobgate_width"]);
    }
}

#[tokio::test]
async fn markup_stays_text() {
    const MARKUP: &str = "\"'><img src=x>";
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker(MARKUP).key(|job| Ok(job.arg(0)?)).key_limit(0)]).await;
    let key = format!("{MARKUP}\u{1b}\u{202e}");
    enqueue(&gate, [job(MARKUP, MARKUP, json!([key]))]).await;
    gate.acting_as(&key, &key).scope(MARKUP).key(&key).pause(None).await.unwrap();
    let site = Site::of(Dashboard::new(gate).show_args(true).operators(|_| Some("on-call".into()))).await;
    for (pairs, status) in [
        (&[][..], 200),
        (&[("group", MARKUP)], 200),
        (&[("group", MARKUP), ("key", &key)], 200),
        (&[("group", &key)], 404),
        (&[("state", &key)], 400),
        (&[("find", MARKUP)], 200),
        (&[("group", MARKUP), ("key", MARKUP)], 200),
    ] {
        let answer = site.get(&query(pairs), &[]).await;
        assert_eq!(answer.status, status);
        assert_has(&answer.body, &["&#60;img src=x&#62;"]);
        assert!(!answer.body.contains("<img") && !answer.body.contains(['\u{1b}', '\u{202e}']), "{}", answer.body);
    }
}

#[tokio::test]
async fn arguments_are_hidden_unless_turned_on() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(0)]).await;
    enqueue(&gate, [job("parked-job", "W", json!(["k", "hunter2", "x".repeat(5000)]))]).await;
    assert!(start(&gate, job("aside-job", "W", json!([{ "password": "hunter2" }]))).await.is_err());
    for show in [false, true] {
        let site = Site::of(Dashboard::new(gate.clone()).show_args(show)).await;
        for (path, id) in [("/?group=W&key=k", "parked-job"), ("/?group=W", "aside-job")] {
            let page = site.page(path).await;
            assert_eq!((page.contains(id), page.contains("hunter2")), (true, show), "{path}");
            assert!(!page.contains(&"x".repeat(500)));
        }
    }
}

#[tokio::test]
async fn it_warns_until_a_resume_loop_is_alive() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let site = Site::of(Dashboard::new(gate.clone())).await;
    for path in ["/", "/?group=W", "/?group=W&key=k"] {
        assert_has(&site.page(path).await, &["No resume loop is alive"]);
    }
    let _loop = resume_loop(&gate);
    eventually("the warning goes", async || !site.page("/").await.contains("No resume loop")).await;
}

#[tokio::test]
async fn an_unreachable_group_is_named_and_the_rest_are_shown() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("Here").limit(1), Rule::worker("Away").limit(1)]).await;
    gate.scope("Here").pause(None).await.unwrap();
    let site = Site::of(Dashboard::new(gate)).await;
    redis::<()>(&bench.redis, &["ACL", "SETUSER", "default", "resetkeys", "~*registry*", "~*Here*"]);
    for path in ["/", "/?group=Here"] {
        assert_has(&site.page(path).await, &["Some groups are unreachable", "<code>Away</code>", "<strong>pause<"]);
    }
    assert_eq!(site.get("/?group=Away", &[]).await.status, 503);
    let metrics = site.page("/metrics").await;
    assert!(metrics.contains("jobgate_unreachable_groups 1\n") && !metrics.contains("Away"), "{metrics}");
}

#[tokio::test]
async fn an_outage_is_a_clear_page_without_the_password() {
    let mut bench = Bench::with(&["--requirepass", "hunter2"]);
    let gate = Gate::builder(bench.redis.url().replace("//", "//:hunter2@")).connect().await.unwrap();
    let site = Site::of(Dashboard::new(gate)).await;
    bench.redis.kill();
    for path in ["/", "/?group=W", "/metrics"] {
        let answer = site.get(path, &[]).await;
        assert_eq!((answer.status, answer.body.contains("hunter2")), (503, false), "{path}");
        assert_eq!(answer.body.contains("The state Redis does not answer"), path != "/metrics");
    }
    bench.redis.restart();
    eventually("the page is back", async || site.get("/", &[]).await.body.contains("No group yet")).await;
}
