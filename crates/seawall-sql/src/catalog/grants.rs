//! What `SHOW GRANTS` says that a MySQL user may do throughout one database. Its catalog hides what
//! the user has no privilege for, and `information_schema` leaves out the privileges of roles.

use super::facts::Fact;

pub struct Grants(Vec<String>);

impl Grants {
    /// From the facts that have one column.
    pub fn among(facts: &[Fact], database: &str) -> Self {
        let privileges = |fact: &Fact| {
            let [line] = &fact[..] else { return None };
            let (privileges, rest) = line.strip_prefix("GRANT ")?.split_once(" ON ")?;
            let pattern = rest.split_once(".* TO ")?.0;
            let applies = pattern == "*" || is_like(database, pattern.trim_matches(['`', '"']));
            applies.then(|| Vec::from_iter(privileges.split(',').map(|one| one.trim().to_owned())))
        };
        Self(facts.iter().filter_map(privileges).flatten().collect())
    }

    pub fn has(&self, privilege: &str) -> bool {
        self.0.iter().any(|own| own == privilege || own == "ALL PRIVILEGES")
    }
}

fn is_like(text: &str, pattern: &str) -> bool {
    let (mut letters, mut signs) = (text.chars(), pattern.chars());
    loop {
        let fits = match signs.next() {
            None => return letters.next().is_none(),
            Some('%') => {
                let rest = letters.as_str();
                let mut starts = (0..=rest.len()).filter_map(|at| rest.get(at..));
                return starts.any(|rest| is_like(rest, signs.as_str()));
            }
            Some('_') => letters.next().is_some(),
            Some('\\') => letters.next() == signs.next(),
            sign => letters.next() == sign,
        };
        if !fits {
            return false;
        }
    }
}
