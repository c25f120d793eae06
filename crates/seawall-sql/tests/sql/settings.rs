//! The checks at the start, and the statements that they print.

use seawall::Seawall;
use seawall_sql::{FollowError, Follower, Rule};
use seawall_testbed::{Brand, Database};

use crate::support::{NEWS, on_servers, patiently};

on_servers! {
    [MariaDb, MySql, Postgres]:
        the_printed_statements_make_a_stock_server_followable,
        a_server_is_reached_over_tls_and_no_error_shows_the_password;
    [Postgres]: a_publication_and_standbys_that_would_do_harm_are_refused;
}

async fn script(follower: &Follower) -> String {
    match follower.clone().start().await {
        Err(FollowError::Settings(problems)) => {
            Vec::from_iter(problems.iter().map(ToString::to_string)).join("\n")
        }
        other => panic!("{other:?}"),
    }
}

async fn the_printed_statements_make_a_stock_server_followable(brand: Brand) {
    let builder = Database::builder(brand).stock();
    let server = match brand {
        Brand::MariaDb => builder.set("log-bin"),
        Brand::MySql => builder.set("gtid-mode=OFF").set("enforce-gtid-consistency=OFF"),
        Brand::Postgres => builder,
    };
    let server = server.start();
    server.run(NEWS);
    server.run("CREATE TABLE visits (page INT, next INT GENERATED ALWAYS AS (page + 1) STORED)");
    server.run("INSERT INTO visits (page) VALUES (1)");
    server.run(if brand == Brand::Postgres {
        "CREATE USER \"sea wall\" PASSWORD 'p@ss'"
    } else {
        "CREATE USER 'sea wall' IDENTIFIED BY 'p@ss'"
    });
    let follower = Follower::new(&Seawall::local(), &server.url_for("sea%20wall:p%40ss"));
    let follower = follower.rule(Rule::table("articles").tag("author:{author_id}"));
    let script = script(&follower).await;
    println!("{script}");
    server.run(&script);
    if brand == Brand::Postgres {
        server.restart();
    }
    let following = follower.start().await.unwrap();
    server.run("DELETE FROM visits; UPDATE articles SET author_id = 5 WHERE id = 1");
    patiently("it catches up", following.caught_up()).await.unwrap();
    assert_eq!((following.status().rows, following.status().broad), (2, 1));
}

async fn a_server_is_reached_over_tls_and_no_error_shows_the_password(brand: Brand) {
    let server = Database::builder(brand).tls().start();
    let options = match brand {
        Brand::Postgres => {
            server.run("CREATE USER seawall REPLICATION PASSWORD 'hunter2'");
            "sslmode=verify-full&sslrootcert"
        }
        _ => {
            server.run("CREATE USER seawall IDENTIFIED BY 'hunter2' REQUIRE SSL; GRANT ALL ON *.* TO seawall");
            "ssl-mode=verify_identity&ssl-ca"
        }
    };
    let url = |password: &str, authority: &std::path::Path| {
        let url = server.url_for(&format!("seawall:{password}")).replace("127.0.0.1", "localhost");
        format!("{url}?{options}={}", authority.display())
    };
    let (wall, authority) = (Seawall::local(), server.certificates().ca());
    let following = Follower::new(&wall, &url("hunter2", &authority)).start().await.unwrap();
    patiently("it catches up", following.caught_up()).await.unwrap();

    let stranger = seawall_testbed::Certificates::generate();
    for url in [
        url("hunter2", &stranger.ca()),
        url("hunter22", &authority),
        url("hunter2/x", &authority),
        url("1#hunter2", &authority),
    ] {
        let follower = Follower::new(&wall, &url);
        let text = format!("{follower:?} {:?}", follower.clone().start().await.unwrap_err());
        assert!(!text.contains("hunter2"), "{text}");
    }
}

async fn a_publication_and_standbys_that_would_do_harm_are_refused(brand: Brand) {
    let server = Database::start(brand);
    server.run(NEWS);
    server.run("CREATE PUBLICATION few FOR TABLE authors WITH (publish = 'insert'); ALTER TABLE articles REPLICA IDENTITY FULL");
    let follower =
        Follower::new(&Seawall::local(), &server.url()).rule(Rule::table("articles").tag("a:{id}"));
    let few = follower.clone().publication("few");
    server.run(&script(&few).await);
    few.start().await.unwrap().stop().await;
    if server.try_run("CREATE PUBLICATION filtered FOR TABLE articles WHERE (id > 1)").is_ok() {
        let filtered = follower.clone().publication("filtered");
        server.run(&script(&filtered).await);
        filtered.start().await.unwrap().stop().await;
    }

    server.run("DROP PUBLICATION seawall; CREATE PUBLICATION seawall FOR TABLE articles");
    server.run(&script(&follower).await);
    server.run("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf(); SELECT pg_sleep(0.5)");
    assert!(script(&follower).await.contains("would take the follower for a standby"));
}
