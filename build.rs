//! Lists the Lua modules for `src/protocol/script.rs`, so that a new file needs no entry anywhere.

use std::{env, fs, io, path::Path};

/// Each folder depends only on those before it.
const FOLDERS: [&str; 9] =
    ["redis", "limits", "backlog", "scheduler", "handover", "admin", "reports", "repair", "convert"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=lua");
    let mut list = String::from("&[\n");
    for folder in FOLDERS {
        let files =
            fs::read_dir(Path::new("lua").join(folder))?.map(|file| Ok(file?.file_name().display().to_string()));
        let mut files = files.collect::<io::Result<Vec<_>>>()?;
        files.sort();
        for name in files.iter().filter_map(|file| file.strip_suffix(".lua")) {
            let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/lua/{folder}/{name}.lua")"#);
            list += &format!("(\"{folder}.{name}\", include_str!({path})),\n");
        }
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("lua_modules.rs"), list + "]")
}
