//! `#[cache_put]` and `#[invalidates]`.

use futures_util::FutureExt;
use seawall::{cache_put, invalidates};

use super::*;

type Numbers = App<u32, u32>;

/// With the keys 0 to 3, each tagged.
async fn filled() -> Numbers {
    let app = App::new();
    app.cache
        .entries(&[0, 1, 2, 3])
        .tags(|key| vec![format!("row:{key}")])
        .set([0; 4])
        .await
        .unwrap();
    app
}

fn left(app: &Numbers) -> Vec<u32> {
    (0..4).filter(|key| app.held(*key).is_some()).collect()
}

impl Numbers {
    #[cache_put(cache = self.cache, key = id, tags = ["put"], unless = |row| *row == Some(13))]
    async fn put(&self, id: u32, row: Reply<Option<u32>>, takes: Duration) -> Reply<Option<u32>> {
        sleep(takes).await;
        row
    }

    #[invalidates(cache = self.cache, skip(result), when = id != 3, unless = |changed| !changed)]
    async fn write(&self, id: u32, result: Reply<bool>) -> Reply<bool> {
        sleep(LATENCY).await;
        result
    }
}

#[tokio::test(start_paused = true)]
async fn a_put_caches_its_row_and_invalidates_whenever_it_cannot() {
    let app = filled().await;
    assert_eq!(app.put(0, Ok(Some(5)), MS).await, Ok(Some(5)));
    assert_eq!(app.put(1, Ok(Some(13)), MS).await, Ok(Some(13)));
    assert_eq!(app.put(2, Err(Failure::NotFound), MS).await, Err(Failure::NotFound));
    assert_eq!(app.put(3, Ok(None), MS).await, Ok(None));
    assert_eq!((app.held(0), left(&app), app.cache.stats().absent_entries), (Some(5), vec![0], 1));
    app.wall.invalidate_tag("put").await.unwrap();
    assert!(left(&app).is_empty());
}

#[tokio::test(start_paused = true)]
async fn of_two_puts_that_overlap_neither_is_kept() {
    let app = filled().await;
    let _ = tokio::join!(app.put(0, Ok(Some(1)), 2 * LATENCY), app.put(0, Ok(Some(2)), LATENCY));
    assert_eq!(app.held(0), None);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_invalidated_after_success_and_under_its_conditions() {
    let app = filled().await;
    let during = async {
        sleep(MS).await;
        left(&app)
    };
    assert_eq!(tokio::join!(app.write(0, Ok(true)), during), (Ok(true), vec![0, 1, 2, 3]));
    assert_eq!(app.write(1, Ok(false)).await, Ok(false));
    assert_eq!(app.write(2, Err(Failure::NotFound)).await, Err(Failure::NotFound));
    assert_eq!(app.write(3, Ok(true)).await, Ok(true));
    assert_eq!(left(&app), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_cancelled_invalidates_since_it_may_have_committed() {
    let app = filled().await;
    drop(app.write(0, Ok(true)));
    assert!(app.write(1, Ok(true)).now_or_never().is_none());
    assert_eq!(left(&app), [0, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_target_is_reached() {
    #[invalidates(cache = app.cache, keys = ids)]
    async fn keys(app: &Numbers, ids: Vec<u32>) -> usize {
        ids.into_iter().len()
    }
    #[invalidates(cache = app.cache, tags = ids.iter().map(|id| format!("row:{id}")))]
    async fn tags(app: &Numbers, ids: &[u32]) {}
    #[invalidates(cache = app.cache, result_keys = |id| *id, result_tags = |_| ["row:3"])]
    async fn result(app: &Numbers) -> Reply<Option<u32>> {
        Ok(Some(0))
    }
    #[invalidates(cache = app.cache, all)]
    async fn all(app: &Numbers) {}

    let apps = [filled().await, filled().await, filled().await, filled().await];
    let _ = tokio::join!(
        keys(&apps[0], vec![0, 1]),
        tags(&apps[1], &[1, 2]),
        result(&apps[2]),
        all(&apps[3])
    );
    assert_eq!(apps.each_ref().map(left), [vec![2, 3], vec![0, 3], vec![1, 2], vec![]]);
}

#[tokio::test(start_paused = true)]
async fn attributes_stack_over_a_body_that_consumes_its_arguments_and_returns_early() {
    #[cache_put(cache = names.cache, key = name)]
    #[invalidates(cache = app.cache, key = id)]
    #[invalidates(cache = app.cache, tags = ["row:{name}"])]
    async fn rename(app: &Numbers, names: &App<String, u32>, id: u32, name: String) -> Reply<u32> {
        if name.into_bytes().len() == 1 {
            return Ok(id);
        }
        Err(Failure::NotFound)?
    }
    let (app, names) = (filled().await, App::new());
    let task = tokio::spawn(async move {
        (rename(&app, &names, 1, "2".into()).await, left(&app), names.held("2".into()))
    });
    assert_eq!(task.await.unwrap(), (Ok(1), vec![0, 3], Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_body_keeps_its_coercions_and_its_future_stays_send() {
    #[invalidates(cache = app.cache, keys = (0..2).map(|id| id + cell.get()))]
    async fn boxed(
        app: &Numbers,
        cell: std::cell::Cell<u32>,
    ) -> Reply<Box<dyn std::fmt::Debug + Send>> {
        sleep(MS).await;
        Ok(Box::new(cell.get()))
    }
    #[invalidates(cache = app.cache, key = 0)]
    fn borrowed<'n>(app: &Numbers, name: &'n mut Box<str>) -> &'n mut str {
        name
    }
    let app = tokio::spawn(async {
        let app = filled().await;
        boxed(&app, 1.into()).await.unwrap();
        app
    });
    let app = app.await.unwrap();
    assert_eq!((&*borrowed(&app, &mut "a".into()), left(&app)), ("a", vec![3]));
}
