//! The keys that have a control, and the record of changes.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use crate::{
    http::{Site, assert_has, between, section},
    support::{Bench, by_key, enqueue, keyed},
};

/// A section of a page, and of each page that its link to the next leads to.
async fn pages(site: &Site, path: &str, id: &str) -> Vec<String> {
    let (mut pages, mut link) = (Vec::new(), path[1..].to_owned());
    while !link.is_empty() {
        let page = section(&site.page(&format!("/{link}")).await, id).to_owned();
        link = between(&page, r#"rel="next" href=""#, "\"").replace("&#38;", "&");
        pages.push(page);
    }
    pages
}

#[tokio::test]
async fn a_group_lists_every_key_that_has_a_control() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    enqueue(&gate, (0..60).map(|id| keyed(id, &format!("large-{}", id / 2)))).await;
    enqueue(&gate, [keyed("one", "small")]).await;
    let scope = gate.acting_as("bo", "it floods us").scope("W");
    scope.clone().key("small").pause(None).await.unwrap();
    let site = Site::for_ana(&gate).await;
    assert_has(section(&site.page("/?group=W").await, "controlled-keys"), &["key=small", "paused", "it floods us"]);

    let idle = Vec::from_iter((0..140).map(|number| scope.clone().key(format!("idle-{number}"))));
    try_join_all(idle.iter().map(|key| key.override_limit(2, None))).await.unwrap();
    let all = pages(&site, "/?group=W", "controlled-keys").await.concat();
    let keys = BTreeSet::from_iter(all.split(";key=").skip(1).map(|rest| rest.split('"').next().unwrap()));
    assert_eq!(keys.len(), 141);
}

#[tokio::test]
async fn a_keys_changes_outlast_those_of_others_and_older_ones_are_a_link_away() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    gate.acting_as("bo", "the very first").scope("W").key("quiet").pause(None).await.unwrap();
    let busy = gate.scope("W").key("busy");
    try_join_all((1..=120_u32).map(|limit| busy.override_limit(limit, None))).await.unwrap();
    let site = Site::for_ana(&gate).await;
    assert_has(section(&site.page("/?group=W&key=quiet").await, "changes"), &["the very first"]);
    for path in ["/?", "/?group=W"] {
        let pages = pages(&site, path, "changes").await;
        assert!(!pages[0].contains("the very first"));
        assert_has(pages.last().unwrap(), &["the very first"]);
        assert_eq!(pages[1..].concat().matches("<li").count(), 121, "{path}");
    }
}
