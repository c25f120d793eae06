//! Writers that bypass Seawall, while the follower, the database and Redis are killed in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;

use seawall_testbed::Brand;

use super::roles::{Order, some_article};
use super::sql::Sql;
use super::{AUTHORS, Stage, table};
use crate::clock::ms;
use crate::report::{Finding, Report, Target};
use crate::soak::{Round, afflict};
use crate::vitals::Vitals;

const ARTICLES: i32 = 5000;
const ANSWERS: u64 = 100_000;
const MOST_ROUNDS: usize = 100;

pub fn chaos(report: &mut Report) {
    table(
        report,
        "Writers that bypass the cache, with each process killed in turn",
        &[("", ())],
        run,
    );
}

fn some_write(articles: i32) -> String {
    let (id, author) = (some_article(articles), fastrand::i32(0..AUTHORS));
    match fastrand::u8(..20) {
        0 => format!("UPDATE articles SET author_id = {author} WHERE id = {id}"),
        1 => format!("DELETE FROM articles WHERE id = {id}"),
        2 | 3 => format!("INSERT INTO articles VALUES ({id}, {author}, {}, '')", fastrand::u16(..)),
        4 => format!("UPDATE articles SET id = {} WHERE id = {id}", some_article(articles)),
        5 => format!("INSERT INTO comments VALUES ({}, {})", fastrand::i32(0..), id % 20),
        6 => {
            format!("UPDATE articles SET version = version + 1 WHERE id BETWEEN {id} AND {id} + 5")
        }
        _ => format!("UPDATE articles SET version = version + 1 WHERE id = {id}"),
    }
}

/// Returns how many writes succeeded. Some break a constraint, or find the database down.
async fn write(sql: Sql, articles: i32, stop: Arc<AtomicBool>) -> u64 {
    let mut written = 0;
    while !stop.load(Relaxed) {
        written += u64::from(sql.direct(some_write(articles)).await.is_ok());
        tokio::time::sleep(ms(1)).await;
    }
    written
}

/// Lets `fault` fall on reads and writes, and then checks all that is cached. Also returns how many
/// writes there were.
fn round(stage: &mut Stage, articles: i32, fault: impl FnOnce(&mut Stage)) -> (Round, u64) {
    let stop = Arc::new(AtomicBool::new(false));
    let writers =
        [(); 2].map(|()| stage.runtime.spawn(write(stage.sql.clone(), articles, stop.clone())));
    stage.ask_readers::<()>(Order::Roam(articles));
    sleep(ms(fastrand::u64(100..400)));
    fault(stage);
    sleep(ms(600));
    stop.store(true, Relaxed);
    let writes = writers.map(|writer| stage.runtime.block_on(writer).expect("a writer panicked"));

    let follower = stage.catch_up().vitals;
    // The bound within which every instance follows.
    sleep(ms(1000));
    let checked = stage.ask_readers::<(u64, Vec<String>)>(Order::Check(articles));
    let (answers, wrong): (Vec<_>, Vec<_>) = checked.into_iter().unzip();
    let vitals = Vitals::sum(stage.ask_readers(Order::Vitals).into_iter().chain([follower]));
    (Round { answers: answers.iter().sum(), wrong: wrong.concat(), vitals }, writes.iter().sum())
}

/// The follower and the readers live through every round.
pub fn soak(brand: Brand, more: &mut dyn FnMut(Round) -> bool) {
    const ARTICLES: i32 = 1000;
    let mut stage = Stage::start(brand, ARTICLES);
    stage.ask_readers::<()>(Order::Fill(ARTICLES));
    let fault = |stage: &mut Stage| match fastrand::u8(..4) {
        0 => stage.database.restart(),
        1 => {
            _ = stage
                .database
                .run("ALTER TABLE articles ADD extra INT; ALTER TABLE articles DROP extra")
        }
        _ => afflict(&[&stage.redis]),
    };
    // Readers take all the time that they can get, so they rest to leave some to the other parts.
    while more(round(&mut stage, ARTICLES, fault).0) {
        sleep(ms(8000));
    }
}

fn run(brand: Brand, (): ()) -> Finding {
    let mut stage = Stage::start(brand, ARTICLES);
    let (mut writes, mut answers, mut wrong, mut kills) = (0, 0, Vec::new(), [0; 3]);
    stage.ask_readers::<()>(Order::Fill(ARTICLES));
    for victim in (0..MOST_ROUNDS).map(|round| round % 3) {
        if answers >= ANSWERS && victim == 0 {
            break;
        }
        let (round, written) = round(&mut stage, ARTICLES, |stage| match victim {
            0 => {
                stage.follower = None;
                sleep(ms(200));
                stage.start_follower();
            }
            1 => stage.database.restart(),
            _ => stage.redis.restart(),
        });
        kills[victim] += 1;
        (writes, answers) = (writes + written, answers + round.answers);
        wrong.extend(round.wrong);
    }
    Finding::default()
        .show("writes", writes)
        .show("kills of each", kills[2])
        .check("cached answers checked", answers, Target::Safety, answers >= ANSWERS)
        .none("that differ", wrong)
}
