//! OpenAI's Responses API, for codex.

use serde_json::{Value, json};

use super::{Dialect, Latest, Reply, Request, Response, TOKENS_PER_REPLY, fresh_id, items, text};

pub struct Responses;

impl Dialect for Responses {
    fn latest(&self, request: &Request) -> Latest {
        match last_input(request) {
            Some(item) if item["role"] == "user" => {
                Latest::Prompt(items(&item["content"]).iter().map(|part| text(&part["text"])).collect())
            }
            _ => Latest::ToolResult,
        }
    }

    /// A login shell would replace the test's `PATH`.
    fn shell(&self, _: &Request, command: &str) -> Response {
        call("exec_command", json!({"cmd": command, "login": false, "yield_time_ms": 30_000}))
    }

    fn say(&self, _: &Request, words: &str) -> Response {
        let content = json!([{"type": "output_text", "text": words}]);
        reply(json!({"type": "message", "id": fresh_id("msg"), "role": "assistant", "content": content}))
    }

    /// Codex hands a slow command back while it still runs, and the model has to wait for it.
    fn after_tool(&self, request: &Request) -> Response {
        let output = last_input(request).map_or("", |item| text(&item["output"]));
        let mut head = output.lines().take_while(|line| *line != "Output:");
        match head.find_map(|line| line.strip_prefix("Process running with session ID ")?.parse::<u64>().ok()) {
            Some(id) => call("write_stdin", json!({"session_id": id, "chars": "", "yield_time_ms": 30_000})),
            None => self.say(request, "Done."),
        }
    }

    fn refuse(&self, fault: &Reply, model: &str) -> Response {
        let error =
            |code: &str, message: &str| json!({"type": "invalid_request_error", "code": code, "message": message});
        let (status, error) = match fault {
            Reply::UsageLimit(reset) => {
                (429, json!({"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset.as_second()}))
            }
            Reply::RateLimit => (429, error("rate_limit_exceeded", "Too many requests.")),
            Reply::UnknownModel => (404, error("model_not_found", &format!("The model `{model}` does not exist."))),
            Reply::WrongKey => (401, error("invalid_api_key", "Incorrect API key provided.")),
            _ => (503, error("server_is_overloaded", "Overloaded.")),
        };
        Response::json(status, json!({"error": error}))
    }
}

fn last_input(request: &Request) -> Option<&Value> {
    items(&request.body["input"]).iter().rfind(|item| item["role"] == "user" || item["type"] == "function_call_output")
}

fn call(tool: &str, arguments: Value) -> Response {
    reply(
        json!({"type": "function_call", "call_id": fresh_id("call"), "name": tool, "arguments": arguments.to_string()}),
    )
}

fn reply(item: Value) -> Response {
    let (id, used) = (fresh_id("resp"), TOKENS_PER_REPLY);
    let usage = json!({
        "input_tokens": used.input + used.cached, "input_tokens_details": {"cached_tokens": used.cached},
        "output_tokens": used.output, "total_tokens": used.total(),
    });
    Response::events(&[
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "output": [item], "usage": usage}}),
    ])
}
