//! What a rules file's templates make of a job, and the mistakes in its further keys, order and times.

use jobgate::{Enqueued, Gate, Job, JobState, Priority, Rules};
use serde_json::{Value, json};

use crate::support::*;

async fn paused(bench: &Bench, fields: &str) -> Gate {
    bench.gate(format!("[workers.W]\nlimit = 0\n{fields}").parse::<Rules>().unwrap()).await
}

fn record(class: &str, id: &str) -> Value {
    json!({"_aj_globalid": format!("gid://app/{class}/{id}")})
}

#[tokio::test]
async fn defaults_stand_for_what_is_missing_or_null_and_active_jobs_values_are_read() {
    let symbol = json!({"_aj_serialized": "ActiveJob::Serializers::SymbolSerializer", "value": "high"});
    for (arguments, key, priority, slots) in [
        (json!([{"tenant": "a", "priority": "low", "slots": 2.5}, 7]), "a/7", Some(Priority::Low), Some(3)),
        (json!([{"tenant": null, "priority": null}]), "nobody/", None, Some(2)),
        (json!([]), "nobody/", None, Some(2)),
        (
            json!([{"tenant": record("Shop::Account", "7?x=1"), "priority": symbol}]),
            "7/",
            Some(Priority::High),
            Some(2),
        ),
        (json!([{}, record("Tag", "a%2Fb+c")]), "nobody/a/b c", None, Some(2)),
    ] {
        let bench = Bench::new();
        let gate =
            paused(&bench, "key = '{0.tenant | nobody}/{1|}'\npriority = '{0.priority}'\nslots = '{0.slots|2}'").await;
        enqueue(&gate, [job(1, "W", arguments)]).await;
        let parked = gate.scope("W").jobs(JobState::Parked).list(0, 1).await.unwrap().remove(0);
        assert_eq!((parked.key.as_deref(), parked.priority, parked.slots), (Some(key), priority, slots));
    }
}

#[tokio::test]
async fn a_default_hides_no_value_that_is_wrong() {
    let bench = Bench::new();
    let gate = paused(&bench, "key = '{0.id}'\npriority = '{1|low}'").await;
    for (priority, cause) in [(json!("secret"), "high, normal or low"), (json!(["secret"]), "not a string")] {
        let refused = gate.enqueue(job(1, "W", json!([record("A", "1"), priority]))).await.unwrap_err().to_string();
        assert!(refused.contains(cause) && !refused.contains("secret"), "{refused}");
    }
}

#[tokio::test]
async fn a_job_is_unique_by_all_its_arguments_by_none_or_by_a_hash() {
    let (account, user) = (json!([record("Account", "1")]).to_string(), json!([record("User", "1")]).to_string());
    let hash = r#"[{"a":1,"b":[1.5,"é",true],"_aj_symbol_keys":["a","b"]},1]"#;
    let respelt = r#"[ {"b": [1.50, "\u00e9", true], "a": 1.0, "_aj_symbol_keys": ["b", "a"]}, 1 ]"#;
    for (unique, first, second, is_duplicate) in [
        ("true", hash, respelt, true),
        ("true", "[1,23]", "[12,3]", false),
        ("true", "[1]", r#"["1"]"#, false),
        ("true", "[]", "[]", true),
        ("'{0}'", hash, &respelt.replace("1 ]", "2 ]"), true),
        ("'{0}'", hash, &hash.replace("true", "false"), false),
        ("'{0}'", &account, &user, false),
        ("'worker'", "[1]", "[2]", true),
        ("false", "[1]", "[1]", false),
    ] {
        let bench = Bench::new();
        let gate = paused(&bench, &format!("unique = {unique}")).await;
        let outcomes = enqueue(&gate, [Job::new("1", "W", "q", first), Job::new("2", "W", "q", second)]).await;
        assert_eq!(matches!(outcomes[1], Enqueued::Duplicate(_)), is_duplicate, "{unique}: {first} and {second}");
    }
}

#[tokio::test]
async fn arguments_that_are_nested_without_end_are_refused() {
    let bench = Bench::new();
    let gate = paused(&bench, "unique = true").await;
    let deep = Job::new("1", "W", "q", "[".repeat(5000) + &"]".repeat(5000));
    assert!(gate.enqueue(deep).await.unwrap_err().to_string().contains("nested too deeply"));
}

#[tokio::test]
async fn each_mistake_is_named_with_its_line() {
    let five = String::from_iter("abcde".chars().map(|name| format!("per.{name}.key = '{{0}}'\n")));
    let bench = Bench::new();
    for (fields, line, cause) in [
        ("slots = 0", 2, "from 1 to"),
        ("slots = '{0|none}'", 2, "the default in"),
        ("priority = '{0.p|urgent}'", 2, "high, normal or low"),
        ("key = '{0|a|b}'", 2, "must be plain text"),
        ("unique = 'project'", 2, "\"worker\" (by none of them)"),
        ("debounce = '1s'", 2, "debounce needs unique"),
        ("unique = true\ndebounce = 1", 3, "a number and a unit"),
        ("unique = true\nunique_for = '0s'", 3, "from 1 ms"),
        ("unique = true\nmax_delay = '1s'", 3, "max_delay needs debounce"),
        ("unique = true\ndebounce = '2s'\nmax_delay = '1s'", 4, "shorter than debounce"),
        ("ordered = true", 2, "needs a key"),
        ("key = '{0}'\nordered = true\npriority = '{1}'", 3, "cannot have a priority"),
        ("key = '{0}'\nordered = true\nper.host.key = '{1}'", 3, "cannot have a further key"),
        ("key = '{0}'\nordered = true\non_outage = 'run_unlimited'", 3, "outage"),
        (
            "key = '{0}'\nordered = true\ngroup = 'g'\n[workers.V]\ngroup = 'g'\nkey = '{0}'\n[groups.g]",
            3,
            "with \"V\"",
        ),
        ("breaker = 5", 2, "failures = 5"),
        ("breaker = { failures = 5 }", 2, "missing field `hold`"),
        ("breaker = { failures = 0, hold = '1s' }", 2, "at least 1"),
        ("group = 'g'\nbreaker = { failures = 1, hold = '1s' }\n[groups.g]", 3, "belongs on [groups.\"g\"]"),
        ("[workers.W.per.host]\nlimit = 1", 2, "per.host needs a key"),
        ("[workers.W.per.host]\nkey = '{0}'\nkey_limit = 1", 4, "unknown field `key_limit`"),
        ("[workers.W.per.host]\nkey = '{0}'\nfunctions = ['limit_with']", 4, "Rules::with_functions"),
        ("[workers.W.per.'a b']\nkey = '{0}'", 2, "letters, digits"),
        ("group = 'g'\nper.host = { key = '{0}', limit = 1 }\n[groups.g]", 3, "per.host.limit is shared"),
        ("group = 'g'\n[groups.g.per.host]\nlimit = 1", 3, "needs a worker that has"),
        (&five, 2, "at most 4"),
    ] {
        let refused = match format!("[workers.W]\n{fields}").parse::<Rules>() {
            Ok(rules) => bench.builder().rules(rules).connect().await.unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(refused.contains(cause) && refused.contains(&format!("line {line})")), "{fields}: {refused}");
    }
}

#[tokio::test]
async fn settings_that_have_no_effect_are_warned_of() {
    let bench = Bench::new();
    for (fields, warning) in [
        ("cost = 4\nlimit = 8", Some("use slots")),
        ("cost = 4\nrate = '5 jobs/s'", Some("use slots")),
        ("cost = 4\nper.host = { key = '{0}', rate = '5/s' }", None),
        ("key = '{0}'\nordered = true\nkey_limit = 3", Some("key_limit has no effect")),
        ("key = '{0}'\nordered = true\nkey_limit = 1", None),
    ] {
        let log = tempfile::NamedTempFile::new().unwrap();
        let subscriber =
            tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(log.reopen().unwrap());
        let _logging = tracing::subscriber::set_default(subscriber.finish());
        bench.gate(format!("[workers.W]\n{fields}").parse::<Rules>().unwrap()).await;
        let logged = std::fs::read_to_string(log.path()).unwrap();
        assert!(
            warning.map_or(!logged.contains("no effect"), |warning| logged.contains(warning)),
            "{fields}: {logged}"
        );
    }
}
