//! What an operator who sets an exception may not expect.

use crate::model::rules::{Asker, parse_range};
use crate::model::subject::write_entries;
use crate::model::{Action, Algorithm, Exception, Limit, MAX_LOG_LIMIT, NewLimit, Rules, Subject};

const NO_RULE: &str = "No rule limits this subject. Check that Envoy sends exactly this descriptor.";
const LEAVES_GROUP: &str = "This subject usually shares its counters with others. While the exception lasts it \
                            counts apart, on counters of its own, and nothing changes for the others.";
const WHOLE_GROUP: &str =
    "This names a whole group, so it applies to every member. A member's own exception comes first.";
const NO_SUCH_GROUP: &str = "No rule makes exactly this range share a counter, so the exception does not apply to its \
                             addresses. It holds only for a descriptor with this very text.";

/// Fails if the exception cannot do what it says.
pub fn for_exception(rules: &Rules, subject: &Subject, exception: &Exception) -> Result<Vec<String>, String> {
    let domain = rules.domains.get(&subject.domain[..]);
    let found = domain.and_then(|domain| domain.find(&subject.entries, Asker::Operator));
    let usual = found.as_ref().map_or(&[][..], |found| &found.rule.limits);
    let mut notices = Vec::new();
    if usual.is_empty() {
        notices.push(NO_RULE.to_owned());
    }
    for new in &exception.limits {
        notices.extend(for_limit(new, usual)?);
    }
    let resizes = exception.limits.iter().any(|new| usual.iter().any(|limit| new.is_for(limit)));
    if let Some(usual) = found.as_ref().and_then(|found| found.respelled(&subject.entries)) {
        notices.push(format!("This holds only for this spelling. `{}` would hold for all.", write_entries(&usual)));
    }
    let group = found.as_ref().and_then(|found| found.group(&subject.entries));
    if let Some(place) = subject.entries.iter().position(|entry| is_range(&entry.value)) {
        match group.as_ref().filter(|group| group[place].value != subject.entries[place].value) {
            Some(group) => return Err(format!("this group is written `{}`", write_entries(group))),
            None if group.is_none() => notices.push(NO_SUCH_GROUP.to_owned()),
            None => {}
        }
    }
    match group {
        Some(group) if group == subject.entries => notices.push(WHOLE_GROUP.to_owned()),
        Some(_) if exception.action == Action::Limit && resizes => notices.push(LEAVES_GROUP.to_owned()),
        _ => {}
    }
    Ok(notices)
}

fn is_range(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok_and(|text| text.contains('/') && parse_range(text).is_some())
}

fn for_limit(new: &NewLimit, usual: &[Limit]) -> Result<Option<String>, String> {
    match usual.iter().find(|limit| new.is_for(limit)) {
        Some(limit) if limit.algorithm == Algorithm::SlidingLog && new.requests_per_unit > MAX_LOG_LIMIT => {
            Err(format!("this limit is a sliding_log, which allows at most {MAX_LOG_LIMIT}"))
        }
        Some(limit) if limit.shadow => {
            Ok(Some(format!("The limit per {} is in shadow mode, so it still refuses nothing.", limit.window)))
        }
        Some(_) => Ok(None),
        None if new.algorithm.is_some() => Err("the subject's rule has no limit with that algorithm and window".into()),
        None if usual.is_empty() => Ok(None),
        None => {
            let windows: Vec<_> = usual.iter().map(|limit| format!("per {}", limit.window)).collect();
            Ok(Some(format!("This adds a limit. The rule's own, {}, still apply.", windows.join(" and "))))
        }
    }
}
