//! The program as the README runs it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

const PROGRAM: &str = env!("CARGO_BIN_EXE_newsroom");

#[test]
fn seawall_saves_queries_and_gives_no_wrong_answer() {
    check_demonstration(&[]);
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn four_processes_on_redis_query_no_more_than_one() {
    let redis = seawall_testbed::Redis::start();
    check_demonstration(&["--remote", &redis.url()]);
}

#[test]
fn a_bad_url_is_an_error_that_shows_no_password() {
    let output =
        Command::new(PROGRAM).args(["--remote", "rediz://:hunter2@localhost"]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && message.contains("scheme") && !message.contains("hunter2"),
        "{message}"
    );
}

#[test]
fn each_step_of_the_tour_saves_the_queries_that_it_is_for() {
    let output = Command::new(PROGRAM).arg("--tour").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let table = String::from_utf8(output.stdout).unwrap();
    let counts = |line: &str| {
        Vec::from_iter(line[18..].split_whitespace().map(|cell| cell.parse::<u32>().unwrap()))
    };
    let steps = Vec::from_iter(table.lines().skip(1).map(counts));
    let (restart, fronts, steady, edits, absent) = (0, 1, 2, 3, 4);
    for (step, saves) in (1..).zip([steady, fronts, absent, edits, absent, restart, steady]) {
        assert!(steps[step][saves] < steps[step - 1][saves], "step {step}\n{table}");
    }
}

#[test]
fn the_tour_shows_only_code_that_it_runs() {
    let code = [
        include_str!("../src/service.rs"),
        include_str!("../src/tour/steps.rs"),
        include_str!("../seawall.toml"),
    ];
    let squeezed = |text: &str| String::from_iter(text.split_whitespace());
    let blocks = include_str!("../../../docs/tour.md").split("```").skip(3).step_by(2);
    let shown = Vec::from_iter(blocks.map(|block| block.split_once('\n').unwrap().1));
    assert!(shown.len() >= 7);
    for block in shown {
        assert!(squeezed(&code.concat()).contains(&squeezed(block)), "{block}");
    }
}

fn check_demonstration(args: &[&str]) {
    let output = Command::new(PROGRAM).args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let table = String::from_utf8(output.stdout).unwrap();
    let row = |scenario: &str, cache: &str| -> Vec<f64> {
        let cells =
            table.lines().find_map(|line| line.strip_prefix(scenario)?.trim().strip_prefix(cache));
        cells.expect(&table).split_whitespace().map(|cell| cell.parse().unwrap()).collect()
    };

    let most_queries = [
        ("popular articles", 300.0),
        ("a hot key expiring", 41.0),
        ("absent ids", 200.0),
        ("an edit racing a read", 400.0),
        ("a takedown by tag", 420.0),
    ];
    for (scenario, most) in most_queries {
        let (none, seawall) = (row(scenario, "none"), row(scenario, "Seawall"));
        assert!(none[1] >= none[0] && seawall[0] == none[0], "{table}");
        assert!(seawall[1] <= most && seawall[4] == 0.0 && none[4] == 0.0, "{table}");
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[tokio::test]
async fn serve_stays_up_on_loopback() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(PROGRAM);
    command.arg("--serve").env("TMPDIR", folder.path()).stdout(Stdio::piped());
    let mut server = Running(command.spawn()?);
    let mut greeting = BufReader::new(server.0.stdout.as_mut().unwrap()).lines();
    let first = greeting.next().unwrap()?;
    let url = first.split(' ').find(|word| word.starts_with("http://127.0.0.1:")).expect(&first);

    let http = reqwest::Client::builder().no_proxy().build()?;
    let text = async |path: &str| http.get(format!("{url}/{path}")).send().await?.text().await;
    assert!(text("sections/sport").await?.contains("Article 20000"));
    let title = "'); DROP TABLE articles; --";
    http.put(format!("{url}/articles/20000")).body(title).send().await?.error_for_status()?;
    assert!(text("sections/sport").await?.contains(title));
    for path in ["articles/0", "sections/gossip"] {
        assert_eq!(http.get(format!("{url}/{path}")).send().await?.status(), 404);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn an_update_in_the_databases_own_client_changes_the_page() -> anyhow::Result<()> {
    use seawall_testbed::{Brand, Database};

    for database in [Brand::MariaDb, Brand::Postgres].map(Database::start) {
        let mut command = Command::new(PROGRAM);
        command.args(["--database", &database.url()]).stdout(Stdio::piped());
        let mut server = Running(command.spawn()?);
        let greeting = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().take(4);
        let greeting = greeting.collect::<Result<Vec<_>, _>>()?;
        let url = greeting[0].split(' ').find(|word| word.starts_with("http://")).unwrap();

        let http = reqwest::Client::builder().no_proxy().build()?;
        let text = async |path: &str| http.get(format!("{url}/{path}")).send().await?.text().await;
        for _ in 0..3 {
            assert!(text("articles/1").await?.contains("Storm nears coast"));
        }
        assert_eq!(text("queries").await?, "1");
        database.run(&greeting[3]);
        let began = std::time::Instant::now();
        while !text("articles/1").await?.contains("The wall held") {
            assert!(began.elapsed().as_secs() < 60, "the page has not changed");
        }
    }
    Ok(())
}
