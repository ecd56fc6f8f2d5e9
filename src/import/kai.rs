//! KAI's Queues. Its figures are plain numbers, where -1 is unlimited and one that is not set is 0.

use anyhow::Result;

use super::Plan;
use super::draft::Draft;
use super::source::Source;
use crate::api::quantity::Quantity;
use crate::scheduling::model::{CPU, MEMORY};

const GPU: &str = "nvidia.com/gpu";
const UNLIMITED: f64 = -1.0;
const USUAL_PRIORITY: i32 = 100;

/// KAI's name for a resource, its name here, and KAI's unit as the suffix of a quantity.
const RESOURCES: [(&str, &str, &str); 3] = [("gpu", GPU, ""), ("cpu", CPU, "m"), ("memory", MEMORY, "M")];

pub fn read(sources: Vec<&mut Source>, plan: &mut Plan) -> Result<()> {
    for source in sources {
        plan.queues.push(queue(source)?);
    }
    Ok(())
}

fn queue(source: &mut Source) -> Result<Draft> {
    let mut draft = Draft::of(source);
    draft.parent = source.take_name("spec.parentQueue")?;
    for (key, name, unit) in RESOURCES {
        let [quota_field, limit_field, weight_field] =
            ["quota", "limit", "overQuotaWeight"].map(|field| format!("spec.resources.{key}.{field}"));
        let mut amount = |field: &str, if_absent: Option<&str>| -> Result<Option<Quantity>> {
            let written = source.take::<f64>(field)?;
            if let (None, Some(message)) = (written, if_absent) {
                source.note(field, message);
            }
            let mut number = written.unwrap_or(0.0);
            if name == GPU && number > 0.0 && number.fract() != 0.0 {
                source.note(field, format_args!("{number} is rounded down; devices count whole"));
                number = number.floor();
            }
            let parsed = (number != UNLIMITED).then(|| format!("{number}{unit}").parse());
            parsed.transpose().map_err(|_| source.fault(field, format_args!("{number} is neither an amount nor -1")))
        };
        let quota = amount(&quota_field, None)?;
        let limit = amount(&limit_field, Some("it is not set, which KAI takes as 0, so the resource is forbidden"))?;
        match (quota, limit) {
            (None, None) => source.note(&quota_field, "-1 has no equal; nothing is guaranteed"),
            (Some(quota), Some(limit)) if quota > limit => source.note(&quota_field, "it is lowered to the limit"),
            _ => {}
        }
        draft.total.guaranteed.extend(quota.into_iter().chain(limit).min().map(|it| (name.to_owned(), it)));
        draft.total.limit.extend(limit.map(|it| (name.to_owned(), it)));
        match source.take::<f64>(&weight_field)? {
            Some(weight) if weight < 0.0 => return Err(source.fault(&weight_field, "it is negative")),
            weight if name == GPU => draft.weight = weight.unwrap_or(0.0),
            Some(weight) if weight != draft.weight => {
                source
                    .note(&weight_field, format_args!("{weight} has no equal; a Queue has one weight, here its GPUs'"));
            }
            _ => {}
        }
    }
    source.expect("spec.priority", USUAL_PRIORITY, "gangs have priorities, and queues do not")?;
    Ok(draft)
}
