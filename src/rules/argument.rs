//! A value among a job's arguments, and the text that it gives a template.

use std::collections::{BTreeMap, HashMap};

use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;

use crate::Job;

/// The deepest that lists and hashes may be nested in a unique name. Ruby's JSON stops at the same depth.
const DEEPEST: usize = 100;

/// What ActiveJob adds to a hash to restore the kind of its keys. Equal hashes can differ in these.
const KINDS_OF_KEYS: [&str; 3] = ["_aj_symbol_keys", "_aj_ruby2_keywords", "_aj_hash_with_indifferent_access"];

#[derive(Clone, Copy)]
pub(super) struct Argument<'a>(&'a RawValue);

impl<'a> Argument<'a> {
    /// All of a job's arguments, as one value.
    pub fn all(job: &'a Job) -> Result<Self, &'static str> {
        serde_json::from_slice(job.raw_args()).map(Self).map_err(|_| "the job's arguments are not JSON")
    }

    /// The value that a path leads to from all the arguments.
    pub fn find(self, steps: &[String]) -> Option<Self> {
        // Arguments that are no list, as an apalis task's are, count as argument 0.
        let steps = if self.is_list() { steps } else { steps.strip_prefix(&["0".to_owned()])? };
        steps.iter().try_fold(self, |value, step| value.inside(step))
    }

    pub fn is_null(self) -> bool {
        self.0.get() == "null"
    }

    fn is_list(self) -> bool {
        self.0.get().starts_with('[')
    }

    fn inside(self, step: &str) -> Option<Self> {
        if self.is_list() {
            let items: Vec<&RawValue> = serde_json::from_str(self.0.get()).ok()?;
            return items.get(step.parse::<usize>().ok()?).copied().map(Self);
        }
        let fields: HashMap<String, &RawValue> = serde_json::from_str(self.0.get()).ok()?;
        let is_id_of_record = step == "id" && fields.contains_key("_aj_globalid");
        if is_id_of_record { Some(self) } else { fields.get(step).copied().map(Self) }
    }

    /// A whole number keeps all its digits. Any other number has one spelling, because a runner may
    /// write it again in its own way between the producer and the consumer.
    fn string_or_number(self) -> Option<String> {
        let json = self.0.get();
        if json.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit()) {
            return Some(json.to_owned());
        }
        serde_json::from_str::<String>(json).or_else(|_| serde_json::from_str::<f64>(json).map(|n| n.to_string())).ok()
    }

    /// A string or a number. ActiveJob writes a record and a symbol as hashes, which give their id and their name.
    pub fn text(self) -> Option<String> {
        if !self.0.get().starts_with('{') {
            return self.string_or_number();
        }
        let Some(record) = self.inside("_aj_globalid") else {
            return self.inside("_aj_serialized").and(self.inside("value"))?.string_or_number();
        };
        // It is gid://APP/CLASS/ID, perhaps with a query.
        let global_id = record.string_or_number()?;
        let id = global_id.strip_prefix("gid://")?.split('?').next()?.splitn(3, '/').nth(2)?.replace('+', " ");
        Some(percent_decode_str(&id).decode_utf8_lossy().into())
    }

    /// Text that tells it from any other value. It is the same for equal hashes, whatever the order of their fields,
    /// and differs for records of two classes that have the same id.
    pub fn identity(self) -> Option<String> {
        self.string_or_number().or_else(|| {
            let mut spelling = String::new();
            self.spell(&mut spelling, DEEPEST)?;
            Some(sha1_smol::Sha1::from(spelling).digest().to_string())
        })
    }

    fn spell(self, spelling: &mut String, depth: usize) -> Option<()> {
        let json = self.0.get();
        match json.as_bytes().first()? {
            b'[' => {
                spelling.push('[');
                for item in serde_json::from_str::<Vec<&RawValue>>(json).ok()? {
                    Argument(item).spell(spelling, depth.checked_sub(1)?)?;
                }
                spelling.push(']');
            }
            b'{' => {
                spelling.push('{');
                for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()? {
                    if !KINDS_OF_KEYS.contains(&&*name) {
                        *spelling += &serde_json::to_string(&name).ok()?;
                        Argument(value).spell(spelling, depth.checked_sub(1)?)?;
                    }
                }
                spelling.push('}');
            }
            b'"' => *spelling += &serde_json::to_string(&self.string_or_number()?).ok()?,
            _ => *spelling += self.string_or_number().as_deref().unwrap_or(json),
        }
        spelling.push(',');
        Some(())
    }
}
