//! The manual, by page and section.

use super::Answer;
use crate::source::quoted;

macro_rules! pages {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../docs/", $name, ".md")))),*] };
}

const PAGES: &[(&str, &str)] =
    &pages!("language" "library" "from-numpy" "rust" "builder" "gpu" "cli" "c" "tuning" "prebuilt");
const MOST_FOUND: usize = 4;

struct Section {
    page: &'static str,
    heading: &'static str,
    /// From the heading up to the next, of any level.
    text: String,
}

fn sections() -> Vec<Section> {
    let mut sections: Vec<Section> = Vec::new();
    for &(page, text) in PAGES {
        let mut is_code = false;
        for line in text.lines() {
            is_code ^= line.starts_with("```");
            if !is_code && line.starts_with('#') {
                sections.push(Section {
                    page,
                    heading: line.trim_start_matches(['#', ' ']),
                    text: String::new(),
                });
            }
            sections.last_mut().expect("a page starts with a heading").text.extend([line, "\n"]);
        }
    }
    sections
}

pub fn contents() -> String {
    let sections = sections();
    let lines = sections.chunk_by(|a, b| a.page == b.page).map(|page| {
        let headings: Vec<_> = page.iter().map(|section| section.heading).collect();
        format!("{}: {}\n", page[0].page, headings.join("; "))
    });
    lines.collect()
}

pub fn read(page: &str, heading: Option<&str>) -> Answer {
    let is_wanted = |section: &Section| {
        section.page == page.trim_end_matches(".md")
            && heading.is_none_or(|heading| section.heading.eq_ignore_ascii_case(heading))
    };
    let text: String =
        sections().into_iter().filter(is_wanted).map(|section| section.text).collect();
    if text.is_empty() {
        Err(format!("there is no such page or section; the contents are:\n{}", contents()))
    } else {
        Ok(text)
    }
}

/// A word counts for more the fewer sections have it, and in a heading.
pub fn search(query: &str) -> Answer {
    let (query, sections) = (query.to_lowercase(), sections());
    let words: Vec<_> = query.split([' ', ',', '?', '`']).filter(|word| !word.is_empty()).collect();
    let texts: Vec<_> = sections.iter().map(|section| section.text.to_lowercase()).collect();
    let mut scores = vec![0.0; sections.len()];
    for word in &words {
        let having = texts.iter().filter(|text| text.contains(word)).count();
        let rarity = (1.0 + texts.len() as f64 / having.max(1) as f64).ln();
        for ((score, text), section) in scores.iter_mut().zip(&texts).zip(&sections) {
            let in_heading = section.heading.to_lowercase().contains(word);
            let count = text.matches(word).count() as f64;
            *score += rarity * (count / (count + 1.0) + f64::from(in_heading));
        }
    }
    let mut found: Vec<_> =
        scores.into_iter().zip(&sections).filter(|(score, _)| *score > 0.0).collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    if found.is_empty() {
        return Err(format!(
            "no section mentions {}; the contents are:\n{}",
            quoted(words),
            contents()
        ));
    }
    let shown = found.iter().take(MOST_FOUND);
    Ok(shown
        .map(|(_, Section { page, text, .. })| format!("From the page `{page}`:\n\n{text}"))
        .collect())
}
