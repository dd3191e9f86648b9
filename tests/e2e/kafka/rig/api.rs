//! One node's HTTP API, for one application.

use serde_json::Value;
use ureq::Agent;

use super::broker::TIMEOUT;
use crate::support::{Running, wait_for};

pub struct Api {
    pub url: String,
    app: String,
    agent: Agent,
}

impl Api {
    pub(super) fn of(node: &mut Running, app: &str) -> Self {
        let url = |log: &str| Some(log.split_once("listening on ")?.1.split_once('\n')?.0.into());
        node.wait_for_log("its address", |log| url(log).is_some());
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(TIMEOUT)).build().into();
        Self { url: url(&node.stderr()).unwrap(), app: app.to_owned(), agent }
    }

    /// `rest` follows the application's path. Asks again while a task moves.
    #[track_caller]
    pub fn get(&self, rest: &str) -> Value {
        let url = format!("{}/v1/apps/{}{rest}", self.url, self.app);
        wait_for(&url, || {
            let mut answer = self.agent.get(&url).call().unwrap();
            let (status, body) = (answer.status(), answer.body_mut().read_to_string().unwrap());
            assert!(status == 200 || status == 503, "{url} gave {status}: {body}");
            (status == 200).then(|| serde_json::from_str(&body).unwrap())
        })
    }

    /// Waits for a status in which so many tasks run and none lags.
    #[track_caller]
    pub fn settled(&self, rest: &str, tasks: usize) -> Value {
        wait_for(&format!("{tasks} tasks to run with no lag"), || {
            let status = self.get(rest);
            let all = status["tasks"].as_array().unwrap();
            let is_settled = |task: &Value| task["state"] == "running" && task["lag"] == 0;
            let is_whole = all.len() == tasks && status["state"] == "running";
            (is_whole && all.iter().all(is_settled)).then_some(status)
        })
    }

    /// The rows of each page of a query, which must have a parameter.
    #[track_caller]
    pub fn pages(&self, store: &str, query: &str) -> Vec<Vec<Value>> {
        let (mut pages, mut page) = (Vec::new(), String::new());
        loop {
            let answer = self.get(&format!("/stores/{store}?{query}{page}"));
            pages.push(answer["rows"].as_array().unwrap().clone());
            let Some(token) = answer["next"].as_str() else { return pages };
            assert!(pages.len() < 1000, "the pages do not end");
            page = format!("&page={token}");
        }
    }
}
