//! Checking the stored state, and repairing it.

use serde::Serialize;

use super::{
    Stop,
    args::Global,
    builder,
    destroy::confirm,
    queue, say,
    show::{NO_RESUME_LOOP, json},
};
use crate::{Audit, Error, Protection, Repair, text::Word};

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    audit: Audit,
    #[serde(flatten)]
    repair: Option<Repair>,
}

const QUESTION: &str = "This will rebuild counts, lines and the registry from the jobs, and discard none. \
    A backlog whose pause or flag was lost will start to run. Go on?";

fn unprotected(protection: Protection) -> Option<String> {
    let cause = match protection {
        Protection::Replicas(0) => "it has a primary with no replica that keeps up".into(),
        Protection::Refused(command) => format!("it refuses {command}, so no call can wait for a replica"),
        _ => return None,
    };
    Some(format!("nothing protects jobs from the loss of the state Redis's primary: {cause}"))
}

pub(super) async fn run(global: &Global, repair: bool, yes: bool, as_json: bool) -> Result<(), Stop> {
    let mut repaired = None;
    if repair {
        confirm(QUESTION, yes)?;
        repaired = Some(builder(global)?.repair_registry().await?);
    }
    let (gate, doubt) = match queue::connect(global).await {
        Err(Error::Unavailable(cause)) if cause.contains("WRONGTYPE") => {
            let mut audit = Audit::default();
            audit.faults.push("the registry is a key of the wrong type".into());
            return report(Report { audit, repair: repaired }, 0, as_json);
        }
        connected => connected?,
    };
    if let Some(repaired) = &mut repaired {
        let done = gate.repair().await?;
        repaired.mended.extend(done.mended);
        repaired.lost.extend(done.lost);
        gate.shutdown().await?;
    }
    let (mut audit, status) = (gate.audit().await?, gate.status().await?);
    audit.warnings.extend((!status.resume_loop_is_alive()).then(|| NO_RESUME_LOOP.into()));
    audit.warnings.extend(doubt);
    audit.warnings.extend(status.protection.and_then(unprotected));
    report(Report { audit, repair: repaired }, status.groups.len() + status.unreachable.len(), as_json)
}

fn report(report: Report, groups: usize, as_json: bool) -> Result<(), Stop> {
    let Report { audit, repair } = &report;
    if as_json {
        say(json(&report))?;
    } else {
        let list = |label, lines: &[String]| lines.iter().try_for_each(|line| say(format_args!("{label}: {line}")));
        if let Some(repair) = repair {
            list("mended", &repair.mended)?;
            list("lost", &repair.lost)?;
        }
        list("fault", &audit.faults)?;
        list("warning", &audit.warnings)?;
        for group in &audit.busy_groups {
            say(format_args!(
                "note: {} is busy, so its keys and totals were checked, but not against each other",
                Word(group)
            ))?;
        }
        say(format_args!("Groups audited: {groups}. Faults: {}.", audit.faults.len()))?;
    }
    match (audit.faults.is_empty(), repair) {
        (true, _) => Ok(()),
        (false, None) => Err(Stop::Failed("the stored state has faults; `jobgate doctor --repair` mends them".into())),
        (false, Some(_)) => Err(Stop::Failed("the stored state still has faults".into())),
    }
}
