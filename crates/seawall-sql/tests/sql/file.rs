//! `[follow]`, as users write it.

use seawall::Seawall;
use seawall_sql::{Follower, Rule};

const URL: &str = "[follow]\nurl = 'mysql://seawall:hunter2@127.0.0.1:1/news'\n";

fn read(text: &str) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let follower = Follower::from_file(&Seawall::local(), &file);
    follower.map(|follower| format!("{follower:?}")).map_err(|error| error.to_string())
}

#[test]
fn other_spellings_give_the_same_rules() {
    let rule = Rule::table("articles").tag("author:{author_id}").invalidate("articles", ["id"]);
    let expected = Ok(format!("{:?}", Follower::new(&Seawall::local(), "").rule(rule)));
    let usual = "[[follow.table]]\nname = 'articles'\ninvalidate = [{ cache = 'articles', key = ['id'] }]\n\
        tags = ['author:{author_id}']\n";
    for text in [
        format!("{URL}{usual}"),
        format!("\u{feff}{URL}\n\n{usual}").replace('\n', "\r\n"),
        format!(
            "{URL}[follow.table]\nName = ' articles'\nTAGS = 'author:{{ author_id }}'\ninvalidate = {{ cache = 'articles', key = 'id' }}"
        ),
        format!(
            "{URL}[[follow.table]]\nname = 'articles'\ntags = 'author:{{author_id}}'\n[[follow.table.invalidate]]\ncache = 'articles'\nkey = 'id'"
        ),
    ] {
        assert_eq!(read(&text), expected, "{text}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_without_the_password() {
    let table = format!("{URL}[[follow.table]]\nname = 'a'\n");
    for (text, words) in [
        ("[remote]\nurl = 'redis://127.0.0.1'".into(), "needs a [follow]"),
        ("[follow]\n".into(), "line 1: [follow] needs the database's `url`"),
        (URL.replace("mysql", "oracle"), "line 2: `url` must name a kind of server"),
        (URL.replace("/news", ""), "and a database"),
        (URL.replace("hunter2", "hunter2/"), "%XX"),
        (format!("{URL}slot = 'a; drop'"), "line 3: `slot` takes up to 63"),
        (format!("{URL}replica_lag = 5"), "a time with its unit"),
        (format!("{URL}[[follow.tables]]"), "did you mean `table`?"),
        (
            format!("{URL}[[follow.table]]\ntags = 'a'"),
            "line 3: [[follow.table]] needs the table's `name`",
        ),
        (format!("{table}tag = 'a'"), "line 5: `table` has no `tag`; did you mean `tags`?"),
        (format!("{table}tags = 'a:{{id'"), "line 5: table \"a\": a tag has a brace"),
        (format!("{table}delete = '{{id}}'"), "must start with some text"),
        (format!("{table}invalidate = ['articles']"), "takes tables"),
        (format!("{table}invalidate = [{{ cache = 'a' }}]"), "line 5: `invalidate` takes [{"),
        (
            format!("{table}refresh = [{{ cache = 'a', key = ['a = b', 'c'] }}]"),
            "a field for every column",
        ),
    ] {
        let mistake = read(&text).unwrap_err();
        assert!(mistake.contains(words) && !mistake.contains("hunter2"), "{text}: {mistake}");
    }
}
