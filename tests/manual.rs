//! Checks the README and the manual: their links resolve, the index lists every page, and the
//! repository paths that they name exist.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

const INDEX: &str = "docs/README.md";

/// Paths that begin like one of the repository's, but lie in a CUDA toolkit.
const FOREIGN_PATHS: [&str; 1] = ["include/cccl"];

/// Folders at the top of the repository that a build creates.
const BUILD_OUTPUTS: [&str; 2] = ["target", "dist"];

fn repository() -> PathBuf {
    fs::canonicalize(env!("CARGO_MANIFEST_DIR")).unwrap()
}

/// The parts of a Markdown file that are checked.
#[derive(Default)]
struct Page {
    path: PathBuf,
    /// The targets of its links and images.
    links: Vec<String>,
    /// The anchors of its headings.
    anchors: BTreeSet<String>,
    /// The text of each span in backticks.
    code_spans: Vec<String>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let markdown = fs::read_to_string(&path).unwrap();
        Self::parse(path, &markdown)
    }

    fn parse(path: PathBuf, markdown: &str) -> Self {
        let mut page = Self { path, ..Self::default() };
        let mut times_used = HashMap::<String, usize>::new();
        // All text since the start of the latest heading.
        let mut text = String::new();

        for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Text(words) => text += &words,
                Event::Code(code) => {
                    text += &code;
                    page.code_spans.push(code.into_string());
                }
                Event::End(TagEnd::Heading(_)) => {
                    // GitHub numbers the anchors of a heading's repeats from 1.
                    let anchor = anchor_of(&text);
                    let repeats = times_used.entry(anchor.clone()).or_default();
                    let suffix = if *repeats == 0 { String::new() } else { format!("-{repeats}") };
                    page.anchors.insert(anchor + &suffix);
                    *repeats += 1;
                }
                _ => {}
            }
        }
        page
    }

    /// Returns the file that a link on this page leads to, or says why it leads nowhere.
    fn resolve(&self, link: &str) -> Result<PathBuf, &'static str> {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = match file {
            "" => self.path.clone(),
            _ => self.path.with_file_name(file).canonicalize().or(Err("no such file"))?,
        };
        if !target.starts_with(repository()) {
            return Err("outside the repository");
        }
        if !anchor.is_empty() && !Self::read(target.clone()).anchors.contains(anchor) {
            return Err("no such heading");
        }
        Ok(target)
    }

    /// Returns the links that do not lead to the web.
    fn local_links(&self) -> impl Iterator<Item = &String> {
        self.links.iter().filter(|link| !link.contains("://"))
    }

    /// Returns the page's path from the top of the repository.
    fn name(&self) -> String {
        self.path.strip_prefix(repository()).unwrap().display().to_string()
    }
}

/// Returns the anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let is_kept = |c: &char| c.is_alphanumeric() || ['-', '_'].contains(c);
    heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()
}

fn pages_under(folder: &Path) -> Vec<Page> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(Page::read(path));
        }
    }
    pages
}

fn readme_and_manual() -> Vec<Page> {
    let mut pages = pages_under(&repository().join("docs"));
    pages.push(Page::read(repository().join("README.md")));
    pages
}

/// Returns the path that a word names, if it begins with a folder at the top of the repository.
/// Of a pattern such as `kernels/*.cu`, it returns the folder before the first wildcard.
fn repository_path(word: &str) -> Option<&str> {
    let (top, _) = word.split_once('/')?;
    let is_tracked_folder = !["", ".", ".."].contains(&top)
        && !BUILD_OUTPUTS.contains(&top)
        && repository().join(top).is_dir();
    if !is_tracked_folder || FOREIGN_PATHS.contains(&word) {
        return None;
    }
    match word.split_once(['*', '{', '<']) {
        Some((before_wildcard, _)) => before_wildcard.rsplit_once('/').map(|(folder, _)| folder),
        // A colon may be followed by a line number or an item's name.
        None => word.split(':').next(),
    }
}

#[track_caller]
fn assert_no_faults(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn every_link_and_anchor_resolves() {
    let mut checked = 0;
    let mut faults = Vec::new();
    for page in readme_and_manual() {
        for link in page.local_links() {
            checked += 1;
            if let Err(reason) = page.resolve(link) {
                faults.push(format!("{} links to {link}: {reason}", page.name()));
            }
        }
    }
    assert!(checked > 0, "no link was found");
    assert_no_faults(&faults);
}

#[test]
fn the_index_lists_every_page() {
    let index = Page::read(repository().join(INDEX));
    let listed: Vec<_> = index.local_links().filter_map(|link| index.resolve(link).ok()).collect();
    let mut faults = Vec::new();
    for page in pages_under(&repository().join("docs")) {
        if page.path != index.path && !listed.contains(&page.path) {
            faults.push(format!("{} needs a row in {INDEX}", page.name()));
        }
    }
    assert_no_faults(&faults);
}

#[test]
fn every_repository_path_in_backticks_exists() {
    let mut checked = 0;
    let mut faults = Vec::new();
    for page in readme_and_manual() {
        let words = page.code_spans.iter().flat_map(|code| code.split_whitespace());
        for path in words.filter_map(repository_path) {
            checked += 1;
            if !repository().join(path).exists() {
                faults.push(format!("{} names {path}, which does not exist", page.name()));
            }
        }
    }
    assert!(checked > 0, "no path was found");
    assert_no_faults(&faults);
}

#[test]
fn headings_get_the_anchors_that_github_gives_them() {
    let markdown = "# The GPU's `--max_loans`\n## Twice\n## Twice\n```sh\n# a comment\n```";
    let page = Page::parse(PathBuf::new(), markdown);
    assert_eq!(Vec::from_iter(page.anchors), ["the-gpus---max_loans", "twice", "twice-1"]);
}

#[test]
fn a_broken_link_is_noticed() {
    let index = Page::read(repository().join(INDEX));
    assert!(index.resolve("glossary.md#slot").is_ok());
    assert_eq!(index.resolve("absent.md"), Err("no such file"));
    assert_eq!(index.resolve("glossary.md#absent"), Err("no such heading"));
    assert_eq!(index.resolve("#absent"), Err("no such heading"));
    assert_eq!(index.resolve("../.."), Err("outside the repository"));
}
