//! Rules from a file, and through serde.

use std::{
    io::{Read, Seek},
    sync::Arc,
    time::Duration,
};

use jobgate::{Enqueued, Error, Health, Job, JobState, Limit, OnOutage, Overflow, Performed, Rate, Rule, Rules};
use serde_json::json;

use crate::support::*;

fn rules(toml: &str) -> Rules {
    toml.parse().unwrap()
}

fn saved(bytes: impl AsRef<[u8]>) -> Result<Rules, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.toml");
    std::fs::write(&path, bytes).unwrap();
    Rules::from_file(path)
}

/// The rule of each group and worker, as Redis has it once a gate has declared them.
async fn stored(rules: impl IntoIterator<Item = Rule>) -> serde_json::Value {
    let bench = Bench::new();
    let _gate = bench.gate(rules).await;
    let read = "local found = {}
        for _, key in ipairs(redis.call('KEYS', '*:semaphores')) do
          local fields = redis.call('HGETALL', key)
          for n = 1, #fields, 2 do
            if fields[n]:match('^r') then found[key .. ' ' .. fields[n]] = cmsgpack.unpack(fields[n + 1]) end
          end
        end
        return cjson.encode(found)";
    serde_json::from_str(&redis::<String>(&bench.redis, &["EVAL", read, "0"])).unwrap()
}

const EVERY_FIELD: &str = r#"[groups.shop]
limit = 10
rate = "100/s"
key_limit = 3
key_rate = ["60/min, burst 10"]
window = 50
max_backlog = 5000
max_queue_depth = 700

[workers.Import]
group = "shop"
key = "tenant/{0.tenant}" # a comment
limit = 8
rate = "20/s"
max_lane_backlog = 40
max_wait = "1h30m"
overflow = "discard"
on_outage = "run_unlimited"
recover = 2
ceiling = 6

[workers."Billing::Export"]
limit = -1
"#;

fn every_field_in_code() -> [Rule; 3] {
    let rate = |text: &str| text.parse::<Rate>().unwrap();
    let shop = Rule::group("shop").limit(10).rate(rate("100/s")).key_limit(3).window(50);
    let import = Rule::worker("Import").in_group("shop").key(|_| Ok(String::new())).limit(8).rate(rate("20/s"));
    [
        shop.key_rate(rate("60/min").with_burst(10).unwrap()).max_backlog(5000).max_queue_depth(700),
        import
            .max_lane_backlog(40)
            .max_wait(Duration::from_secs(5400))
            .overflow(Overflow::Discard)
            .on_outage(OnOutage::RunUnlimited)
            .recover(2)
            .ceiling(6),
        Rule::worker("Billing::Export").limit(Limit::Unlimited),
    ]
}

#[tokio::test]
async fn a_file_stores_the_same_rules_as_code_however_it_was_saved() {
    let expected = stored(every_field_in_code()).await;
    assert!(["5400000", "700", "Billing::Export"].iter().all(|part| expected.to_string().contains(part)), "{expected}");
    let loosely = [("= 8", "= \" 8\""), ("= -1", "= 'Unlimited'"), ("= 50\n", "= 50.0\n"), ("= 700", "= \"700\"")];
    let in_capitals = [("discard", "Discard"), ("run_unlimited", "RunUnlimited"), ("1h30m", "90 Min"), (", b", " B")];
    let retyped = loosely.iter().chain(&in_capitals).fold(EVERY_FIELD.to_owned(), |text, (clean, typed)| {
        assert!(text.contains(clean), "{clean}");
        text.replace(clean, typed)
    });
    for text in [EVERY_FIELD.to_owned(), format!("\u{feff}{}", EVERY_FIELD.replace('\n', "\r\n")), retyped] {
        assert_eq!(stored(saved(&text).unwrap()).await, expected, "{text}");
    }
    let json = serde_json::to_string(&toml::from_str::<toml::Table>(EVERY_FIELD).unwrap()).unwrap();
    assert_eq!(stored(serde_json::from_str::<Rules>(&json).unwrap()).await, expected);
}

#[tokio::test]
async fn a_files_outage_policy_applies() {
    let mut bench = Bench::new();
    let file = rules("[workers.W]\nlimit = 0\non_outage = 'run_unlimited'");
    let builder = bench.builder().timeout(Duration::from_secs(2)).patience(Duration::ZERO);
    let gate = builder.rules(file).connect().await.unwrap();
    bench.redis.kill();
    let performed = tokio::time::timeout(Duration::from_secs(60), gate.perform(keyed(1, "a"), async |_| ())).await;
    assert_eq!(performed, Ok(Performed::Ran(())));
}

#[tokio::test]
async fn a_template_makes_a_key_of_strings_and_numbers() {
    let cases = [
        ("tenant/{0.tenant}", r#"[{"ms": 1, "tenant": "acme"}]"#, "tenant/acme"),
        ("tenant/{0}", r#"[42, "full"]"#, "tenant/42"),
        ("{ 1.shop.id }:{1.hosts.1}", r#"[0, {"shop": {"id": -7}, "hosts": ["a", "b"]}]"#, "-7:b"),
        ("{0.tenant}", r#" {"tenant": "not in a list"}"#, "not in a list"),
        ("{{{0.é}}}", r#"[{"\u00e9": "\"\u00fc"}]"#, "{\"ü}"),
        ("{0}", "[123456789012345678901234567890]", "123456789012345678901234567890"),
        ("{0} {1} {2}", "[7.0, 1e2, 1.50]", "7 100 1.5"),
    ];
    let rule = |n: usize| format!("[workers.W{n}]\nlimit = 0\nkey = '{}'\n", cases[n].0);
    let bench = Bench::new();
    let gate = bench.gate(rules(&(0..cases.len()).map(rule).collect::<String>())).await;
    for (n, (template, args, key)) in cases.into_iter().enumerate() {
        enqueue(&gate, [Job::new("1", format!("W{n}"), "default", args)]).await;
        assert_eq!(gate.scope(format!("W{n}")).key(key).jobs(JobState::Parked).count().await, Ok(1), "{template}");
    }
}

#[tokio::test]
async fn a_missing_field_is_a_failing_key_and_the_message_quotes_no_argument() {
    let bench = Bench::new();
    let gate = bench.gate(rules("[workers.W]\nkey = '{0.tenant}'\nkey_limit = 1")).await;
    let (missing, unfit) = ("the job has no {0.tenant}", "the job's {0.tenant} is not a string or a number");
    for (args, cause) in [
        (json!([{"secret": 1}]), missing),
        (json!(["secret"]), missing),
        (json!([]), missing),
        (json!([{"tenant": null}]), unfit),
        (json!([{"tenant": ["secret"]}]), unfit),
    ] {
        assert_eq!(gate.enqueue(job(1, "W", args)).await.unwrap_err().reason(), &Error::KeyFailed(cause.into()));
    }
    assert_eq!(gate.perform(job(1, "W", json!([{}])), async |_| ()).await, Performed::SetAside);
    let of_one_tenant = [job(2, "W", json!([{"tenant": 7}])), job(3, "W", json!([{"tenant": "7"}]))];
    assert_eq!(enqueue(&gate, of_one_tenant).await, [Enqueued::Ready, Enqueued::Parked]);
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_line_and_nothing_is_written() {
    let bench = Bench::new();
    // Each follows `[workers.W]` on line 2, and the fault is on the line given.
    for (text, line, cause) in [
        ("limt = 1", 3, "unknown field `limt`"),
        ("[worker.X]", 3, "unknown field `worker`"),
        ("\"\\u001b[2J\" = 1", 3, r"unknown field `\u{1b}[2J`"),
        ("limit = 1\nlimit = 2", 4, "duplicate key"),
        ("limit = unlimited", 3, "must be quoted"),
        ("limit =\u{a0}8", 3, "the line has U+00A0, which only looks like a space or a quote"),
        ("key = “{0}”", 3, "the line has U+201C"),
        ("limit = 1.5", 3, "\"1.5\" is not a limit"),
        ("limit = -2", 3, "\"-2\" is not a limit"),
        ("limit = true", 3, "expected a limit"),
        ("recover = -1", 3, "not a whole number"),
        ("rate = 5", 3, "expected a rate"),
        ("rate = '5'", 3, "count per period"),
        ("rate = '5/s, burst 0'", 3, "burst: it must be at least 1"),
        ("rate = []", 3, "is empty"),
        ("max_wait = 30", 3, "a number and a unit"),
        ("overflow = 'drop'", 3, "\"park\" or \"discard\""),
        ("key = 'tenant'", 3, "the same for every job"),
        ("key = '{tenant}'", 3, "not an argument's number"),
        ("key = '{0.}'", 3, "not an argument's number"),
        ("key = '{0'", 3, "unpaired {"),
        ("key = '{0}}'", 3, "unpaired }"),
        ("functions = ['limit']", 3, "is not key, limit_with"),
        ("limit = 1\nwindow = 0", 4, "window must be"),
        ("limit = 1\nkey_limit = 1", 4, "needs a worker with a key"),
        ("limit = 1\nhealth_floor = 1", 4, "health_floor needs health in `functions`"),
        ("limit_until_answered = 1", 3, "limit_until_answered needs limit_with"),
        ("key = '{0}'\nkey_limit_until_answered = 1", 4, "key_limit_until_answered needs key_limit_with"),
        ("functions = ['limit_with']\nlimit = 1", 4, "both limit and limit_with"),
        ("functions = ['key']\nkey = '{0}'", 4, "both a key template and key"),
        ("limit = 1\nfunctions = ['health']", 4, "lists health, so add it"),
        ("group = 'Shop'\n[groups.shop]", 3, "group needs [groups.\"Shop\"], which is missing"),
        ("group = 'G'\nwindow = 1\n[groups.G]", 4, "window is shared, so it belongs on [groups.\"G\"]"),
        ("group = 'G'\n[groups.G]\nrecover = 1", 5, "recover belongs on a worker's rule"),
        ("[groups.G]", 3, "no worker is in the group"),
        ("[groups.W]", 2, "two rules"),
        ("[workers.InCode]", 3, "two rules"),
        ("[workers.' ']", 3, "must not be blank"),
    ] {
        let text = format!("\u{feff}# Saved on Windows\n[workers.W]\n{text}\n").replace('\n', "\r\n");
        let start = async { bench.builder().rules(saved(&text)?).rule(Rule::worker("InCode")).connect().await };
        let message = start.await.expect_err(&text).to_string();
        assert!(message.contains(&format!("rules.toml, line {line})")) && message.contains(cause), "{text}{message}");
    }
    assert_eq!(redis::<u64>(&bench.redis, &["DBSIZE"]), 0);
}

#[test]
fn a_file_that_is_absent_too_long_or_not_utf8_says_so() {
    let refusal = |read: Result<Rules, Error>| read.unwrap_err().to_string();
    assert!(
        refusal(Rules::from_file("absent.toml")).starts_with("invalid rules (absent.toml): the file cannot be read")
    );
    assert!(
        refusal(saved(b"[workers.W]\n# caf\xe9")).ends_with("line 2): this is not UTF-8 text: save the file as UTF-8")
    );
    assert!(saved("#".repeat(1 << 20)).is_ok());
    assert!(refusal(saved("#".repeat((1 << 20) + 1))).contains("the limit of 1 MiB"));
}

#[tokio::test]
async fn other_formats_are_checked_as_a_file_is() {
    let read = |json: &str| serde_json::from_str::<Rules>(json);
    for (fields, cause) in [(r#"{"limt": 1}"#, "unknown field `limt`"), (r#"{"window": 0}"#, "window must be")] {
        let message = read(&format!(r#"{{"workers": {{"W": {fields}}}}}"#)).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    let twice = read(r#"{"workers": {"W": {"limit": 1}, "W": {"limit": 2}}}"#).unwrap();
    assert!(Bench::new().builder().rules(twice).connect().await.unwrap_err().to_string().contains("two rules"));
}

#[tokio::test]
async fn code_adds_the_functions_that_a_file_lists_and_no_others() {
    let bench = Bench::new();
    let file = rules("[workers.Sync]\nlimit = 3\nhealth_floor = 2\nfunctions = ['key', 'key_limit_with', 'health']");
    let add = |rule: Rule| {
        let rule = rule.key(|job| Ok(job.arg(0)?)).key_limit_with(async |_| Ok(2));
        rule.health(Duration::from_secs(1), async || Ok(Health::Healthy))
    };
    let misspelt = file.clone().with_functions("sync", add).unwrap_err();
    assert!(misspelt.to_string().ends_with("did you mean Sync?"), "{misspelt}");

    let one_more = file.clone().with_functions("Sync", |rule| add(rule).defer_mapping(Limit::from)).unwrap();
    let message = bench.builder().rules(one_more).connect().await.unwrap_err().to_string();
    assert!(message.contains("(line 4): code adds defer_mapping, so list it"), "{message}");

    let gate = bench.gate(file.with_functions("Sync", add).unwrap()).await;
    let jobs = ["a", "a", "a", "b", "c"].into_iter().enumerate().map(|(id, key)| job(id, "Sync", json!([key])));
    enqueue(&gate, jobs).await;
    assert_eq!(counts(&gate).await, (0, 3, 2));
    assert_eq!(gate.scope("Sync").key("a").status().await.unwrap().limit, Limit::from(2));
}

#[tokio::test]
async fn a_key_key_limit_or_rate_that_is_set_twice_keeps_the_last_and_warns() {
    let log = Arc::new(tempfile::tempfile().unwrap());
    let _logging = tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(log.clone()).finish());
    let (bench, slow, fast) = (Bench::new(), "1/h".parse().unwrap(), "1000/s".parse().unwrap());
    let once = Rule::worker("Once").key(|_| Ok("k".into())).key_limit(1).rate(slow).key_rate(slow);
    let first = Rule::worker("W").key(|_| Ok("k".into())).key_limit(1).rate(slow).key_rate(slow);
    let gate = bench.gate([once, first.key(|job| Ok(job.arg(0)?)).key_limit(2).rate(fast).key_rate(fast)]).await;
    assert_eq!(enqueue(&gate, [keyed(1, "a"), keyed(2, "a"), keyed(3, "b")]).await, [Enqueued::Ready; 3]);

    let mut logged = String::new();
    (&*log).rewind().and_then(|()| (&*log).read_to_string(&mut logged)).unwrap();
    for setting in ["key", "key_limit", "rate", "key_rate"] {
        assert_eq!(logged.matches(&format!(" {setting} is set more than once")).count(), 1, "{logged}");
    }
}
