//! One node's HTTP API, for one application.

use serde_json::Value;
use ureq::Agent;

use super::{PATIENCE, Running, wait_for};

pub struct Api {
    pub url: String,
    app: String,
    agent: Agent,
}

impl Api {
    pub fn of(node: &mut Running, app: &str) -> Self {
        let url = |log: &str| Some(log.split_once("listening on ")?.1.split_once('\n')?.0.into());
        node.wait_for_log("its address", |log| url(log).is_some());
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().into();
        Self { url: url(&node.stderr()).unwrap(), app: app.to_owned(), agent }
    }

    /// The status and body of one answer.
    #[track_caller]
    pub fn call(&self, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        let request = self.agent.get(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |it, &(name, value)| it.header(name, value));
        let mut answer = request.call().unwrap();
        (answer.status().as_u16(), answer.body_mut().read_to_string().unwrap())
    }

    /// `rest` follows the application's path. Asks again while a task moves.
    #[track_caller]
    pub fn get(&self, rest: &str) -> Value {
        let path = format!("/v1/apps/{}{rest}", self.app);
        wait_for(&path, || {
            let (status, body) = self.call(&path, &[]);
            assert!(status == 200 || status == 503, "{path} gave {status}: {body}");
            (status == 200).then(|| serde_json::from_str(&body).unwrap())
        })
    }

    /// The sum of the samples of a metric that have this among their labels.
    #[track_caller]
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        let (_, text) = self.call("/metrics", &[]);
        let samples = text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{'));
        let values = samples.filter(|sample| sample.contains(label));
        let values = values.map(|sample| sample.rsplit_once(' ').unwrap().1.parse().unwrap());
        values.reduce(|a: f64, b| a + b).unwrap_or_else(|| panic!("no {name} {label} in:\n{text}"))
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
