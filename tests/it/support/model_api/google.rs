//! Google's Gemini API, for gemini.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Dialect, Latest, Reply, Request, Response, TOKENS_PER_REPLY, items, text};

pub struct GenerateContent;

impl Dialect for GenerateContent {
    /// The path ends in `/models/MODEL:METHOD`.
    fn model(&self, request: &Request) -> String {
        request.path.rsplit(['/', ':']).nth(1).unwrap_or_default().to_owned()
    }

    fn latest(&self, request: &Request) -> Latest {
        let parts = items(&request.body["contents"]).last().map_or(&[][..], |turn| items(&turn["parts"]));
        match parts.last() {
            _ if items(&request.body["tools"]).is_empty() => Latest::Aside,
            Some(part) if part["text"].is_string() => Latest::Prompt(text(&part["text"]).to_owned()),
            _ => Latest::ToolResult,
        }
    }

    fn shell(&self, request: &Request, command: &str) -> Response {
        reply(request, json!({"functionCall": {"name": "run_shell_command", "args": {"command": command}}}))
    }

    fn say(&self, request: &Request, words: &str) -> Response {
        reply(request, json!({"text": words}))
    }

    /// With its default model, the CLI first has a small model rate the task.
    fn aside(&self, request: &Request) -> Response {
        self.say(request, &json!({"complexity_reasoning": "A test.", "complexity_score": 90}).to_string())
    }

    fn refuse(&self, fault: &Reply, model: &str) -> Response {
        let (code, status, message) = match fault {
            Reply::UsageLimit(reset) => {
                let wait = (reset.as_second() - Timestamp::now().as_second()).max(0);
                (429, "RESOURCE_EXHAUSTED", format!("You exceeded your current quota. Please retry in {wait}s."))
            }
            Reply::RateLimit => (429, "RESOURCE_EXHAUSTED", "Too many requests.".to_owned()),
            Reply::UnknownModel => (404, "NOT_FOUND", format!("models/{model} is not found for API version v1beta.")),
            Reply::WrongKey => (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.".to_owned()),
            _ => (503, "UNAVAILABLE", "The model is overloaded.".to_owned()),
        };
        Response::json(code, json!({"error": {"code": code, "status": status, "message": message}}))
    }
}

fn reply(request: &Request, part: Value) -> Response {
    let used = TOKENS_PER_REPLY;
    let reply = json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": used.input + used.cached, "cachedContentTokenCount": used.cached,
            "candidatesTokenCount": used.output, "totalTokenCount": used.total(),
        },
    });
    if request.path.contains(":stream") { Response::events(&[reply]) } else { Response::json(200, reply) }
}
