//! The profiles of slow statements, a JSON file each, which outlast the process.

use std::io;
use std::path::PathBuf;

use super::Profile;

const KEPT: usize = 1000;

pub struct SlowProfiles(pub PathBuf);

impl SlowProfiles {
    fn path(&self, statement_id: u64) -> PathBuf {
        self.0.join(format!("{statement_id}.profile"))
    }

    pub fn save(&self, profile: &Profile) -> io::Result<()> {
        std::fs::create_dir_all(&self.0)?;
        // Its owner alone can read it, and no reader sees half of it.
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        io::Write::write_all(&mut file, &serde_json::to_vec(profile)?)?;
        file.persist(self.path(profile.statement_id))?;
        self.ids()
            .into_iter()
            .rev()
            .skip(KEPT)
            .try_for_each(|old| std::fs::remove_file(self.path(old)))
    }

    pub fn find(&self, statement_id: u64) -> Option<Profile> {
        let profile =
            serde_json::from_slice::<Profile>(&std::fs::read(self.path(statement_id)).ok()?);
        profile.ok().filter(|profile| !profile.nodes.is_empty())
    }

    /// Oldest first.
    pub fn all(&self) -> impl Iterator<Item = Profile> {
        self.ids().into_iter().filter_map(|id| self.find(id))
    }

    pub fn forget_role(&self, role: &str) {
        for profile in self.all().filter(|profile| profile.user == role) {
            // The role is dropped by now, and another statement may have pruned the file.
            std::fs::remove_file(self.path(profile.statement_id)).ok();
        }
    }

    fn ids(&self) -> Vec<u64> {
        let id = |entry: std::fs::DirEntry| {
            entry.file_name().to_str()?.strip_suffix(".profile")?.parse().ok()
        };
        let mut ids: Vec<u64> =
            self.0.read_dir().into_iter().flatten().flatten().filter_map(id).collect();
        ids.sort_unstable();
        ids
    }
}
