//! One file of JSON lines per process. A line is one write, so a kill loses none that was finished.

use std::{
    collections::HashMap,
    fs::File,
    io::{Read, Write},
    path::{Path, PathBuf},
};

use super::{Answer, Entry, Event, now};

pub struct Journal {
    file: File,
    by: u32,
}

impl Journal {
    pub fn create(folder: &Path, by: u32) -> Self {
        Self { file: File::options().create(true).append(true).open(folder.join(format!("{by}.jsonl"))).unwrap(), by }
    }

    pub fn write(&self, event: Event) {
        let mut line = serde_json::to_vec(&Entry { at: now(), by: self.by, event }).unwrap();
        line.push(b'\n');
        (&self.file).write_all(&line).unwrap();
    }
}

/// Follows every journal in a folder.
pub struct Reader {
    folder: PathBuf,
    /// Each file, and the start of its unfinished line.
    files: HashMap<PathBuf, (File, Vec<u8>)>,
    /// Each process's entries are in its own order.
    pub entries: Vec<Entry>,
    pub accepted: u64,
}

impl Reader {
    pub fn of(folder: &Path) -> Self {
        Self { folder: folder.into(), files: HashMap::new(), entries: Vec::new(), accepted: 0 }
    }

    pub fn catch_up(&mut self) {
        let paths = self.folder.read_dir().unwrap().map(|found| found.unwrap().path());
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")) {
            let (file, text) =
                self.files.entry(path).or_insert_with_key(|path| (File::open(path).unwrap(), Vec::new()));
            file.read_to_end(text).unwrap();
            let whole = text.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            for entry in serde_json::Deserializer::from_slice(&text[..whole]).into_iter::<Entry>() {
                let entry = entry.unwrap();
                if let Event::Answered(answers) = &entry.event {
                    self.accepted += answers.iter().filter(|(_, answer)| *answer == Answer::Accepted).count() as u64;
                }
                self.entries.push(entry);
            }
            text.drain(..whole);
        }
    }
}
