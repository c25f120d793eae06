//! The router's nodes and rings, for metrics and the dashboard.

use std::sync::Arc;

use seawall_monitor::Report;

use super::{Route, Router};
use crate::client::Client;
use crate::route::Member;

impl Router {
    /// Each node's health and traffic and, for the dashboard, each ring.
    pub fn report(&self, report: &mut Report) {
        let mut members =
            self.routes.iter().flat_map(|(_, route)| route.sides()).flat_map(|ring| ring.members());
        // The clients are in the order of their first members.
        for (_, client) in &self.clients {
            let member = members.find(|member| Arc::ptr_eq(&member.node, client));
            client.report(member.map_or("", name), report);
        }
        let Some(details) = report.details() else { return };
        for (pool, route) in &self.routes {
            let pool = if pool.is_empty() { "Remote tier".into() } else { format!("Pool {pool}") };
            for (side, ring) in route.sides().iter().enumerate() {
                let title = match route {
                    Route::Ring(_) => pool.clone(),
                    Route::Pair(pair) => format!("{pool}, {}", pair.pairing.side_name(side)),
                };
                details.rings.push(ring.view(title, |member| member.node.shares(name(member))));
            }
        }
    }
}

/// Stands for a store's nodes until one of them has answered.
fn name(member: &Member<Arc<Client>>) -> &str {
    if member.name.is_empty() { "the server" } else { &member.name }
}
