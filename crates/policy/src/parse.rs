//! Reads a policy file's elements into policies.

use garoa_proto::Action;

use crate::policy::{Form, Policies, Policy, Trigger};
use crate::report::{Refusal, Report};
use crate::rule::Rule;
use crate::xml::{self, Element};
use crate::{MAX_TEXT_BYTES, rule_parse};

const POLICY_ATTRIBUTES: [&str; 4] = ["type", "action", "repetitions", "priority"];

impl Policies {
    /// Reads and checks a policy file. `file_name` is only for messages.
    pub fn parse(file_name: &str, text: &str) -> Result<Policies, Refusal> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Refusal(format!(
                "error: {file_name} is over the limit of {} KiB",
                MAX_TEXT_BYTES / 1024
            )));
        }
        if text.contains('\0') {
            return Err(Refusal(format!("error: {file_name} is not UTF-8 text; save it as UTF-8")));
        }
        // XML has three line endings, and messages count only one.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let mut report = Report::default();
        let root = report.ok(xml::parse(&text));
        let (form, policies) = root.map(|root| file(&mut report, &root)).unwrap_or_default();
        let warnings = report.verdict(file_name, &text)?;
        Ok(Policies { form, triggers: triggers(form, policies), warnings })
    }
}

fn file(report: &mut Report, root: &Element) -> (Form, Vec<Policy>) {
    if !root.name.is("policies") {
        let error = root.name.error("the outermost element must be <policies>");
        report.add(error.help("put the policies between <policies> and </policies>"));
        return Default::default();
    }
    root.allow(report, "<policies>", &["type"]);
    let forms = [("DNF", Form::Dnf), ("CNF", Form::Cnf)];
    let chosen =
        root.get("type").and_then(|word| report.ok(word.choose("a way to combine policies", &forms)));
    let form = chosen.map_or(Form::Dnf, |(_, form)| form);
    let elements = root.children_called(report, "policy");
    (form, elements.into_iter().filter_map(|element| policy(report, element, form)).collect())
}

fn policy(report: &mut Report, element: &Element, form: Form) -> Option<Policy> {
    let actions =
        [Action::Offloading, Action::Throttle, Action::Stop, Action::Alert].map(|it| (it.into(), it));
    let action = report
        .ok(element.require("action", "offloading").and_then(|word| word.choose("an action", &actions)));
    let repetitions = count(report, element, "repetitions").unwrap_or(1);
    let priority = count(report, element, "priority");

    let types = [("simple", false), ("composed", true)];
    let chosen = element.get("type").and_then(|word| report.ok(word.choose("a type of policy", &types)));
    let rules = if chosen.map_or(!element.children.is_empty(), |(_, is_composed)| is_composed) {
        composed(report, element, form)
    } else {
        if let Some(child) = element.children.first() {
            let error = child.name.error("a simple policy holds no elements");
            report.add(error.help(r#"for several rules, make it type="composed""#));
            return None;
        }
        vec![rule_parse::rule(report, element, &POLICY_ATTRIBUTES)?]
    };
    Some(Policy { line: element.line, action: action?.1, priority, repetitions, rules })
}

fn composed(report: &mut Report, policy: &Element, form: Form) -> Vec<Rule> {
    policy.allow(report, "a composed policy", &POLICY_ATTRIBUTES);
    if policy.children.is_empty() {
        let error = policy.name.error("a composed policy needs rules");
        report.add(error.help(r#"put some inside, like <rule name="max_cpu" value="80%"/>"#));
    }
    let (mut rules, mut orders) = (Vec::new(), Vec::new());
    for element in policy.children_called(report, "rule") {
        if let Some(child) = element.children.first() {
            report.add(child.name.error("a rule holds no elements"));
        }
        let (order, priority) = (count(report, element, "order"), count(report, element, "priority"));
        if let Some((order, word)) = order.zip(element.get("order")) {
            if orders.contains(&order) {
                report.add(word.error(format!("two rules have order {order}")).help("give each its own"));
            } else if form == Form::Cnf && orders.is_empty() {
                report.add(word.warning("`order` has no effect in CNF, where any one rule is enough"));
            }
            orders.push(order);
        }
        let order = order.filter(|_| form == Form::Dnf);
        let rule = rule_parse::rule(report, element, &["order", "priority"]);
        rules.extend(rule.map(|rule| Rule { order, priority, ..rule }));
    }
    rules.sort_by_key(|rule| (rank(rule.priority), rule.is_fixed()));
    rules
}

fn count(report: &mut Report, element: &Element, attribute: &str) -> Option<u32> {
    report.ok(element.get(attribute)?.count(attribute))
}

/// Priority 1 comes first, and no priority last.
fn rank(priority: Option<u32>) -> u32 {
    priority.unwrap_or(u32::MAX)
}

fn triggers(form: Form, mut policies: Vec<Policy>) -> Vec<Trigger> {
    policies.sort_by_key(|policy| {
        (rank(policy.priority), policy.action, policy.rules.iter().all(Rule::is_fixed))
    });
    let mut triggers: Vec<Trigger> = Vec::new();
    for policy in policies {
        match triggers.iter_mut().find(|trigger| form == Form::Cnf && trigger.action == policy.action) {
            Some(trigger) => trigger.policies.push(policy),
            None => triggers.push(Trigger { action: policy.action, policies: vec![policy] }),
        }
    }
    triggers
}
