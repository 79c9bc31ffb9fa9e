//! How words and numbers read.

use crate::{
    http::{Site, assert_has, query, section},
    support::{Bench, by_key, enqueue, job, keyed, start},
};

#[tokio::test]
async fn only_control_and_direction_characters_are_spelled_out() {
    const TEXT: &str = "डेटाबेस धीमा है, क्षमा ฐานข้อมูลช้า ⚠️ 👩‍🚒";
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    gate.acting_as(TEXT, format!("{TEXT}\u{1b}\u{61c}\u{200f}")).scope("W").key(TEXT).pause(None).await.unwrap();
    let site = Site::for_ana(&gate).await;
    let page = site.page(&query(&[("group", "W"), ("key", TEXT)])).await;
    for id in ["layers", "changes"] {
        assert_has(section(&page, id), &[&format!(r"{TEXT}\u{{1b}}\u{{61c}}\u{{200f}}")]);
    }
    let mistake = site.submit("/?group=W", &query(&[("control", "limit"), ("to", TEXT)])[2..]).await;
    let unknown = site.post(&query(&[("group", TEXT)]), &[], "control=pause").await;
    for shown in [&page, &mistake.body, &unknown.body] {
        assert!(shown.contains(TEXT) && !["u{94d}", "u{fe0f}", "u{200d}"].iter().any(|code| shown.contains(code)));
    }
}

#[tokio::test]
async fn sentences_have_commands_as_code_and_numbers_as_the_figures_do() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(0)]).await;
    enqueue(&gate, (0..1001).map(|id| keyed(id, "12345"))).await;
    enqueue(&gate, [keyed("odd", "a`b`'c")]).await;
    assert!(start(&gate, job("bad-key", "W", serde_json::json!([]))).await.is_err());
    gate.scope("W").override_limit(2500, None).await.unwrap();
    gate.scope("W").key("a`b`'c").pause(None).await.unwrap();
    let page = Site::for_ana(&gate).await.page("/?group=W").await;
    let why = section(&page, "why");
    assert_has(why, &["1,002 jobs are parked", "of 1,001,", "the key 12345 ", "<code>jobgate replay W</code>"]);
    assert_has(why, &[r"<code>jobgate unpause W &#39;a`b`&#39;\&#39;&#39;c&#39;</code>"]);
    assert!(!why.replace("a`b`", "").contains('`'), "{why}");
    assert_has(&page, &["override to 2,500", "<strong>limit 2,500<", "<strong>limit to 2,500<"]);
}

#[tokio::test]
async fn a_wrong_address_says_what_is_allowed() {
    let bench = Bench::new();
    let site = Site::for_ana(&bench.gate([by_key()]).await).await;
    for (path, says) in [
        ("/?group=W&skip=abc", "is not a whole number"),
        ("/?group=W&skip=-1", "is not a whole number"),
        ("/?group=W&state=asleep", "running, ready, parked, set-aside"),
        ("/?list=everything", "changes"),
    ] {
        let answer = site.get(path, &[]).await;
        assert_has(&answer.body, &[says]);
        assert_eq!((answer.status, answer.body.contains("deserialize")), (400, false), "{path}");
    }
    for form in ["", "control=explode"] {
        let answer = site.post("/?group=W", &[], form).await;
        assert_eq!((answer.status, answer.body.contains("deserialize")), (400, false), "{form}");
    }
}
