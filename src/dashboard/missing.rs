//! The page of a name that no group or worker has. It becomes the worker's page if one appears.

use askama::Template;

use super::{Site, control::form::Form, page::Visit, place, text};
use crate::{Error, Status};

#[derive(Template)]
#[template(path = "missing.html", config = "src/dashboard/askama.toml")]
pub(super) struct Missing {
    fleet: Status,
    name: String,
    similar: Vec<String>,
    forms: Vec<Form>,
    visit: Visit,
}

impl Missing {
    pub async fn read(site: &Site, name: String, similar: Vec<String>, visit: Visit) -> Result<Self, Error> {
        Ok(Self { fleet: site.gate.status().await?, forms: visit.forms_by_name(&name), name, similar, visit })
    }
}
