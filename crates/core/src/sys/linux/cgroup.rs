//! Finds the limit on memory of the process's control group, under cgroup v1 or v2.

use std::fs;
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Copy)]
enum Version {
    V1,
    V2,
}

/// The lowest limit of the process's cgroup and its ancestors, in bytes, if one can be read.
pub fn memory_limit() -> Option<u64> {
    limit_under(Path::new("/"))
}

/// As [`memory_limit`], with `root` as the root of the file system.
fn limit_under(root: &Path) -> Option<u64> {
    let [groups, mounts] = ["cgroup", "mountinfo"].map(|it| read(&root.join("proc/self"), it));
    let limit_in = |mount: Mount| {
        let group = groups.lines().find_map(|line| mount.version.group(line))?;
        // A container may see only its own part of the hierarchy.
        let group = Path::new(group).strip_prefix(&mount.top).ok()?;
        if group.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let point = root.join(mount.point.strip_prefix("/").ok()?);
        group.ancestors().filter_map(|group| mount.version.limit(&point.join(group))).min()
    };
    mounts.lines().filter_map(Mount::parse).filter_map(limit_in).min()
}

/// A file that cannot be read gives no text.
fn read(directory: &Path, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(directory.join(name)).unwrap_or_default()).into_owned()
}

fn lists_memory(names: &str) -> bool {
    names.split(',').any(|name| name == "memory")
}

impl Version {
    /// The path in a line of `/proc/self/cgroup`, if the line is for this version's hierarchy.
    fn group(self, line: &str) -> Option<&str> {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        match self {
            Self::V1 => lists_memory(controllers).then_some(path),
            Self::V2 => controllers.is_empty().then_some(path),
        }
    }

    /// The limit of the group in `directory`. For none, v1 has a huge number and v2 the word `max`.
    fn limit(self, directory: &Path) -> Option<u64> {
        let number = |name| read(directory, name).trim().parse().ok();
        let limits = match self {
            Self::V1 => {
                // This figure covers the ancestors that are not mounted too.
                let stat = read(directory, "memory.stat");
                let name = "hierarchical_memory_limit ";
                let inherited = stat.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
                [number("memory.limit_in_bytes"), inherited]
            }
            // Past `memory.high`, the kernel stalls the process.
            Self::V2 => [number("memory.max"), number("memory.high")],
        };
        limits.into_iter().flatten().min()
    }
}

/// A mounted hierarchy that may limit memory.
struct Mount {
    version: Version,
    /// The group that is found at `point`.
    top: PathBuf,
    point: PathBuf,
}

impl Mount {
    /// Parses a line of `/proc/self/mountinfo`, which proc(5) describes.
    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let version = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup", _, options] if lists_memory(options) => Version::V1,
            ["cgroup2", ..] => Version::V2,
            _ => return None,
        };
        let mut paths = mount.split(' ').skip(3).map(|path| {
            let path = path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n");
            PathBuf::from(path.replace(r"\134", r"\"))
        });
        Some(Self { version, top: paths.next()?, point: paths.next()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &str = "40 36 0:36 TOP /cg/memory rw shared:9 - cgroup cgroup rw,memory\n\
        41 36 0:37 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
        46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw\n";
    const V2: &str = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n30 1 0:26 TOP /cg rw - cgroup2 none rw\n";

    fn limit(mounts: &str, top: &str, groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let (root, mounts) = (tempfile::tempdir().unwrap(), mounts.replace("TOP", top));
        let own = [("proc/self/mountinfo", &*mounts), ("proc/self/cgroup", groups)];
        for (path, text) in own.iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        limit_under(root.path())
    }

    #[test]
    fn the_lowest_limit_on_the_way_up_counts_under_v2() {
        let files = [
            ("cg/a/memory.max", "500\n"),
            ("cg/a/b/memory.max", "700\n"),
            ("cg/a/b/c/memory.max", "max\n"),
            ("cg/a/d:e/memory.high", "300\n"),
            ("cg/free/memory.max", "max\n"),
        ];
        for (group, expected) in [("a/b/c", Some(500)), ("a/d:e", Some(300)), ("free", None)] {
            assert_eq!(limit(V2, "/", &format!("0::/{group}\n"), &files), expected, "{group}");
        }
    }

    #[test]
    fn the_memory_controller_counts_under_v1() {
        let groups = "4:memory:/a/b\n1:cpu:/other\n0::/\n";
        let files = [
            ("cg/memory/other/memory.limit_in_bytes", "1\n"),
            ("cg/memory/a/b/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cg/memory/a/memory.limit_in_bytes", "500\n"),
        ];
        assert_eq!(limit(V1, "/", groups, &files), Some(500));
    }

    #[test]
    fn a_container_finds_its_group_at_the_mount_point() {
        let files = [("cg/memory.max", "500\n")];
        assert_eq!(limit(V2, "/", "0::/\n", &files), Some(500));
        assert_eq!(limit(V2, r"/a\134x2d\040b", "0::/a\\x2d b\n", &files), Some(500));
        let files = [
            ("cg/memory/memory.limit_in_bytes", "700\n"),
            ("cg/memory/memory.stat", "cache 1\nhierarchical_memory_limit 500\n"),
        ];
        assert_eq!(limit(V1, "/pod/app", "4:memory:/pod/app\n", &files), Some(500));
    }

    #[test]
    fn there_is_no_limit_where_the_group_is_not_mounted() {
        let files = [("cg/memory.max", "500\n")];
        assert_eq!(limit(V2, "/other", "0::/a\n", &files), None);
        assert_eq!(limit(V2, "/", "0::/../a\n", &files), None);
        assert_eq!(limit("", "", "", &files), None);
    }
}
