//! `#[cached]`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::join_all;
use seawall::cached;

use super::*;

type Numbers = App<u32, u32>;

macro_rules! returns {
    ($($test:ident: $output:ty = $make:expr;)+) => {$(
        #[tokio::test(start_paused = true)]
        async fn $test() {
            #[cached(cache = app.cache, skip(app))]
            async fn row(app: &Numbers, id: u32) -> $output {
                sleep(LATENCY).await;
                ($make)(id + app.run())
            }
            let app = Arc::new(App::new());
            let start = |app: Arc<_>| tokio::spawn(async move { row(&app, 10).await });
            for _ in 0..2 {
                let rows = results(Vec::from_iter((0..5).map(|_| start(app.clone())))).await;
                assert!(rows.iter().all(|row| *row == ($make)(11)));
            }
            assert_eq!(app.runs(), 1);
        }
    )+};
}

returns! {
    a_value_is_cached: u32 = std::convert::identity;
    an_arc_is_cached: Arc<u32> = Arc::new;
    an_option_is_cached: Option<u32> = Some;
    an_absence_is_cached: Option<Arc<u32>> = |_| None;
    a_result_is_cached: Result<u32, Failure> = Ok;
    a_result_by_an_alias_is_cached: Reply<Arc<u32>> = |row| Ok(Arc::new(row));
    a_result_of_an_option_is_cached: Reply<Option<u32>> = |row| Ok(Some(row));
    a_result_of_an_optional_arc_is_cached: Reply<Option<Arc<u32>>> = |row| Ok(Some(Arc::new(row)));
}

#[tokio::test(start_paused = true)]
async fn errors_are_shared_and_not_cached() {
    #[cached(cache = app.cache, skip(app))]
    async fn any(app: &Numbers, id: u32) -> anyhow::Result<u32> {
        app.run();
        sleep(LATENCY).await;
        let number: u32 = "x".parse()?;
        Ok(number + id)
    }
    #[cached(cache = app.cache, skip(app), map_err = std::io::Error::other)]
    async fn foreign(app: &Numbers, id: u32) -> std::io::Result<u32> {
        Err(std::io::Error::other(id.to_string()))
    }
    let app = App::new();
    for runs in [1, 2] {
        let all = join_all((0..3).map(|_| any(&app, 1))).await;
        assert!(
            all.iter().all(|read| read.as_ref().unwrap_err().to_string().contains("invalid digit"))
        );
        assert_eq!(app.runs(), runs);
    }
    assert_eq!(foreign(&App::new(), 7).await.unwrap_err().to_string(), "the origin failed: 7");
}

#[tokio::test(start_paused = true)]
async fn every_form_of_argument_makes_the_plain_key() {
    struct Wrapped(u8);
    type Wide = App<(String, String, u32, Vec<u8>, u8), u32>;
    #[cached(cache = app.cache, skip(app))]
    async fn wide(
        app: &Wide,
        a: &str,
        mut b: String,
        c: &u32,
        d: &[u8],
        Wrapped(e): Wrapped,
        _: bool,
    ) -> u32 {
        b.push_str(a);
        drop(b);
        app.run() + c + u32::from(d[0] + e)
    }
    let app = App::new();
    for (a, b) in [("a:b", "c"), ("a", "b:c"), ("a:b", "c")] {
        wide(&app, a, b.into(), &0, &[0], Wrapped(0), true).await;
    }
    assert_eq!((app.runs(), app.held(("a".into(), "b:c".into(), 0, vec![0], 0))), (2, Some(2)));

    #[cached(cache = app.cache, skip(app))]
    async fn only(app: &App<(), u32>) -> u32 {
        app.run()
    }
    let app = App::new();
    assert_eq!((only(&app).await, only(&app).await), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn methods_of_any_receiver_and_of_traits_take_keys_tags_and_conditions() {
    struct Service(App<(String, u32), u32>, u32);
    trait Pages {
        fn page(
            &mut self,
            lang: &str,
            id: u32,
            is_draft: bool,
        ) -> impl Future<Output = Reply<u32>> + Send;
    }
    impl Pages for Service {
        #[cached(
            cache = self.0.cache,
            key = (lang.to_lowercase(), id),
            skip(is_draft),
            tags = ["lang:{lang}", id],
            result_tags = |row| [format!("run:{row}")],
            when = !is_draft,
            unless = |row| *row == 1,
        )]
        async fn page(&mut self, lang: &str, id: u32, is_draft: bool) -> Reply<u32> {
            self.1 += 1;
            if id == 404 {
                return Err(Failure::NotFound);
            }
            Ok(self.0.run())
        }
    }
    let mut service = Service(App::new(), 0);
    assert_eq!(service.page("de", 7, false).await, Ok(1));
    assert_eq!(service.page("de", 7, false).await, Ok(2));
    assert_eq!(service.page("DE", 7, false).await, Ok(2));
    assert_eq!(service.page("de", 7, true).await, Ok(3));
    for (tag, run) in [("lang:de", 4), ("7", 5), ("run:5", 6), ("other", 6)] {
        service.0.wall.invalidate_tag(tag).await.unwrap();
        assert_eq!(service.page("de", 7, false).await, Ok(run), "{tag}");
    }
    assert_eq!((service.page("de", 404, false).await, service.1), (Err(Failure::NotFound), 7));
}

#[tokio::test(start_paused = true)]
async fn a_second_function_is_refused_the_cache_unless_it_says_that_it_shares() {
    #[cached(cache = app.cache, skip(app))]
    async fn likes<const EXTRA: u32>(app: &Numbers, id: u32) -> Reply<u32> {
        Ok(id + EXTRA)
    }
    #[cached(cache = app.cache, skip(app))]
    async fn views(app: &Numbers, id: u32) -> Reply<u32> {
        Ok(100 * id)
    }
    #[cached(cache = app.cache, skip(app), shared)]
    async fn likes_too(app: &Numbers, id: u32) -> Reply<u32> {
        Ok(id)
    }
    let app = App::new();
    assert_eq!((likes::<1>(&app, 1).await, likes_too(&app, 1).await), (Ok(2), Ok(2)));
    for other in [views(&app, 1).await, likes::<2>(&app, 1).await] {
        let Err(Failure::Cache(error)) = other else { panic!("{other:?}") };
        assert!(
            error.contains("would share entries with") && error.contains("::likes<1>;"),
            "{error}"
        );
    }
}

impl Numbers {
    #[cached(cache = self.cache, tags = ["row:{id}"])]
    async fn one(&self, id: u32) -> Reply<u32> {
        self.run();
        if id < 100 { Ok(id) } else { Err(Failure::NotFound) }
    }

    #[cached(cache = self.cache, batch = id in ids, skip(asked), tags = ["row:{id}"], unless = |row| **row == 13)]
    async fn many(
        &self,
        ids: &[u32],
        asked: &std::sync::Mutex<Vec<u32>>,
    ) -> Reply<Vec<(u32, Arc<u32>)>> {
        asked.lock().unwrap().extend(ids);
        Ok(ids.iter().rev().filter(|id| **id < 100).map(|id| (*id, Arc::new(*id))).collect())
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_gets_only_the_missing_ids_and_shares_entries_with_the_getter() {
    let (app, asked) = (Arc::new(Numbers::new()), Arc::new(std::sync::Mutex::default()));
    app.one(2).await.unwrap();
    for expected in [&[3, 404, 1, 13][..], &[13]] {
        let (app, log) = (app.clone(), asked.clone());
        let rows = tokio::spawn(async move { app.many(&[3, 2, 404, 1, 3, 13], &log).await })
            .await
            .unwrap();
        assert_eq!(rows, Ok([3, 2, 1, 3, 13].map(|id| (id, Arc::new(id))).into()));
        assert_eq!(std::mem::take(&mut *asked.lock().unwrap()), expected);
    }
    assert_eq!((app.one(3).await, app.runs()), (Ok(3), 1));
    // The getter has no way to return the cached absence, so its body says what that means.
    assert_eq!((app.one(404).await, app.runs()), (Err(Failure::NotFound), 2));
    app.wall.invalidate_tag("row:1").await.unwrap();
    assert_eq!((app.held(1), app.held(3)), (None, Some(3)));
}

#[tokio::test(start_paused = true)]
async fn a_batch_takes_other_collections_and_other_parts_of_the_key() {
    type Titles = App<(String, String), u32>;
    #[cached(cache = app.cache, skip(app), batch = slug in slugs, when = lang != "xx")]
    async fn titles(app: &Titles, lang: &str, mut slugs: HashSet<String>) -> HashMap<String, u32> {
        let run = app.run();
        slugs.drain().map(|slug| (slug, run)).collect()
    }
    #[cached(cache = app.cache, skip(app), batch = id in ids, key = id + 1000)]
    async fn all(app: &Numbers, ids: Vec<u32>) -> BTreeMap<u32, Option<u32>> {
        ids.into_iter().take(1).map(|id| (id, Some(id))).collect()
    }
    let (app, slugs) = (App::new(), || HashSet::from(["a".to_owned()]));
    for (lang, run) in [("de", 1), ("fr", 2), ("de", 1), ("xx", 3), ("xx", 4)] {
        assert_eq!(titles(&app, lang, slugs()).await["a"], run);
    }
    let app = App::new();
    assert_eq!(
        (all(&app, vec![1, 2]).await, app.held(1001)),
        ([(1, Some(1)), (2, None)].into(), Some(1))
    );
}

#[tokio::test(start_paused = true)]
async fn the_origins_limits_fail_a_result_and_only_delay_a_function_that_cannot_fail() {
    #[cached(cache = app.cache, skip(app), shared)]
    async fn fallible(app: &Numbers, id: u32) -> Reply<u32> {
        sleep(10 * SECOND).await;
        Ok(id)
    }
    #[cached(cache = app.cache, skip(app), shared)]
    async fn plain(app: &Numbers, id: u32) -> u32 {
        sleep(10 * SECOND).await;
        id
    }
    let wall = paused_wall();
    wall.origin("rows").max_loads(1).max_wait(MS).deadline(SECOND).build().unwrap();
    let app = App::on(wall);
    let refusals = ["TimedOut", "Overloaded"].map(|error| Err(Failure::Cache(error.into())));
    assert_eq!(join_all([fallible(&app, 1), fallible(&app, 2)]).await, refusals);
    let (rows, took) = timed(join_all([plain(&app, 1), plain(&app, 2)])).await;
    assert!(rows == [1, 2] && took >= 20 * SECOND, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_function_that_cannot_fail_shares_even_a_load_that_outlasts_the_deadline() {
    #[cached(cache = app.cache, skip(app))]
    async fn slow(app: &Numbers, id: u32) -> u32 {
        app.run();
        sleep(100 * SECOND).await;
        id
    }
    let app = App::new();
    assert_eq!(join_all([slow(&app, 1), slow(&app, 1)]).await, [1, 1]);
    assert_eq!((app.runs(), app.held(1)), (1, Some(1)));
}

#[tokio::test(start_paused = true)]
async fn every_string_among_tags_is_a_template() {
    macro_rules! tagged {
        ($($option:ident = $tags:expr;)+) => {$({
            #[cached(cache = app.cache, skip(app), key = 1, $option = $tags)]
            async fn row(app: &Numbers) -> u32 {
                ID
            }
            let app = App::new();
            row(&app).await;
            app.wall.invalidate_tag("row:1").await.unwrap();
            assert_eq!(app.held(1), None, "{}", stringify!($tags));
        })+};
    }
    const ID: u32 = 1;
    tagged! {
        tags = "row:{ID}";
        tags = ["all", "row:{ID}"];
        tags = &["row:{ID}"];
        tags = vec!["all", "row:{ID}"];
        tags = Some("row:{ID}");
        result_tags = |row| ["all", "row:{row}"];
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_with_result_tags_does_not_trust_an_entry_that_has_none() {
    #[cached(cache = app.cache, skip(app), result_tags = |row| ["run:{row}"])]
    async fn row(app: &Numbers, id: u32) -> u32 {
        app.run()
    }
    let app = App::new();
    app.cache.set(&1, 9).await.unwrap();
    assert_eq!((row(&app, 1).await, row(&app, 1).await), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn the_type_of_a_skipped_argument_does_not_make_another_function() {
    #[cached(cache = app.cache, skip(app, first, second))]
    async fn row<T: Copy>(app: &Numbers, id: u32, first: T, second: impl Copy) -> Reply<u32> {
        let _ = (first, second);
        Ok(app.run())
    }
    let app = App::new();
    assert_eq!((row(&app, 1, (), ()).await, row(&app, 1, 'a', "b").await), (Ok(1), Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_repeats_an_id_or_changes_it_is_an_error() {
    #[cached(cache = app.cache, skip(app, rows), batch = id in ids)]
    async fn all(
        app: &Numbers,
        ids: &HashSet<u32>,
        rows: &[(u32, u32)],
    ) -> anyhow::Result<Vec<(u32, u32)>> {
        assert!(ids.contains(&1));
        Ok(rows.into())
    }
    let app = App::new();
    for rows in [&[(1, 1), (1, 2)][..], &[(2, 1)]] {
        let error = all(&app, &[1].into(), rows).await.unwrap_err();
        assert!(error.to_string().contains("an id twice, or one that it was not given"));
    }
    assert_eq!(app.cache.stats().absent_entries, 0);
}

#[tokio::test(start_paused = true)]
async fn callers_that_cannot_return_a_cached_absence_share_one_load() {
    #[cached(cache = app.cache, skip(app))]
    async fn row(app: &Numbers, id: u32) -> u32 {
        sleep(LATENCY).await;
        app.run()
    }
    let app = App::new();
    app.cache.entry(&1).set(Loaded::absent()).await.unwrap();
    assert_eq!(join_all((0..5).map(|_| row(&app, 1))).await, [1; 5]);
}
