//! Writes the assembled Lua scripts into a folder, for linters. The Lua files by themselves are only templates.

use std::path::PathBuf;

fn main() -> std::io::Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).expect("usage: lua_scripts FOLDER"));
    weir::scripts_to_lint().iter().try_for_each(|(name, text)| std::fs::write(folder.join(format!("{name}.lua")), text))
}
