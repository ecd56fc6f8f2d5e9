//! SparkApplication: a driver, and the executors that it makes once it runs. Spark works out their pods, so that is
//! done again here.

use serde_json::{Map, Value, json};

use super::blueprint::{Attempts, Blueprint, Maker, Role};
use super::fields::{edit_each, entry, labels, push};
use super::template::keep_read_annotations;
use crate::api::limits::MEMBERS;
use crate::api::owners::SPARK_ROLE;
use crate::json::{items, non_empty, text};

pub const FIELDS: &str = "spec.type spec.mode spec.sparkConf spec.dynamicAllocation spec.memoryOverheadFactor \
    spec.nodeSelector spec.driver spec.executor status.executorState";
pub const TEMPLATES: &str = "spec.driver.template spec.executor.template";

/// What is read of `spec.driver` and `spec.executor`.
const ROLE_FIELDS: &str = "affinity annotations coreRequest cores gpu hostNetwork initContainers instances labels \
    memory memoryOverhead nodeSelector priorityClassName schedulerName sidecars template tolerations";

/// How the keys of `spec.sparkConf` that are read end.
const SETTINGS: &str = ".cores .memory .memoryOverhead .memoryOverheadFactor .instances .offHeap.enabled .offHeap.size \
    .dynamicAllocation.enabled .minExecutors .initialExecutors .gpu.amount .gpu.vendor";

const APP_NAME: &str = "sparkoperator.k8s.io/app-name";
const LEAST_OVERHEAD: u64 = 384;

pub fn read(object: &Value) -> Result<Blueprint, String> {
    let spec = &object["spec"];
    // In client mode the driver is in no pod of this object's.
    if !matches!(text(&spec["mode"]), "" | "cluster") {
        return Ok(Blueprint::default());
    }
    let app = App(spec);
    let role = |name: &str, size| {
        let template = app.template(name)?;
        Ok::<_, String>(Role {
            name: name.into(),
            labels: labels([(SPARK_ROLE, name)]),
            template,
            size,
            ..Role::default()
        })
    };
    let seen = object["status"]["executorState"].as_object().map_or(0, Map::len);
    let executors = Role { at_first: Some(0), maker: Maker::Lead, ..role("executor", app.executors(seen)?)? };
    Ok(Blueprint {
        roles: vec![role("driver", 1)?, executors],
        labels: labels([(APP_NAME, text(&object["metadata"]["name"]))]),
        attempts: Attempts::Lead(Vec::new()),
        ..Blueprint::default()
    })
}

/// Its spec.
struct App<'a>(&'a Value);

impl App<'_> {
    /// A field of the spec as text, or else a setting of Spark's, after the name of whichever it is.
    fn get(&self, path: &str, setting: &str) -> Option<(String, String)> {
        match super::fields::at(self.0, path) {
            Value::Null => non_empty(&self.0["sparkConf"][setting])
                .map(|value| (format!("spec.sparkConf[{setting}]"), value.trim().to_owned())),
            Value::String(value) => Some((format!("spec.{path}"), value.trim().to_owned())),
            other => Some((format!("spec.{path}"), other.to_string())),
        }
    }

    fn parsed<T>(
        &self,
        path: &str,
        setting: &str,
        what: &str,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let read = |(field, value): (String, String)| parse(&value).ok_or(format!("{field}: {value:?} is not {what}"));
        self.get(path, setting).map(read).transpose()
    }

    fn count(&self, path: &str, setting: &str) -> Result<Option<u32>, String> {
        let count = self.parsed(path, setting, "a whole number", |text| text.parse::<u32>().ok())?;
        MEMBERS.check(format_args!("spec.{path}"), count.unwrap_or(0) as usize).map(|()| count)
    }

    fn mebibytes(&self, path: &str, setting: &str) -> Result<Option<u64>, String> {
        self.parsed(path, setting, "an amount of memory, such as 512m or 4g", |text| mebibytes(text, 20))
    }

    fn is_on(&self, path: &str, setting: &str) -> bool {
        self.get(path, setting).is_some_and(|(_, value)| value.eq_ignore_ascii_case("true"))
    }

    /// `seen` is how many it has had so far.
    fn executors(&self, seen: usize) -> Result<u32, String> {
        let instances = self.count("executor.instances", "spark.executor.instances")?;
        if !self.is_on("dynamicAllocation.enabled", "spark.dynamicAllocation.enabled") {
            // The operator's default comes before Spark's own, which is 2.
            return Ok(instances.unwrap_or(1));
        }
        let [least, initial] = ["minExecutors", "initialExecutors"]
            .map(|it| self.count(&format!("dynamicAllocation.{it}"), &format!("spark.dynamicAllocation.{it}")));
        let least = least?.unwrap_or(0);
        let initial = least.max(initial?.unwrap_or(0)).max(instances.unwrap_or(0));
        // Once it has had those, Spark may give up all but the minimum, and ask for more one at a time.
        Ok(if seen >= initial as usize { least } else { initial })
    }

    fn memory(&self, role: &str) -> Result<u64, String> {
        let of_role = |field: &str| self.mebibytes(&format!("{role}.{field}"), &format!("spark.{role}.{field}"));
        let heap = of_role("memory")?.unwrap_or(1024);
        let factor = |path, setting: &str| {
            self.parsed(path, setting, "a fraction", |text| {
                text.parse::<f64>().ok().filter(|it| (0.0..=1e3).contains(it))
            })
        };
        let factor = (factor("", &format!("spark.{role}.memoryOverheadFactor"))?)
            .or(factor("memoryOverheadFactor", "spark.kubernetes.memoryOverheadFactor")?)
            .unwrap_or(if matches!(text(&self.0["type"]), "Python" | "R") { 0.4 } else { 0.1 });
        let overhead = of_role("memoryOverhead")?.unwrap_or(((heap as f64 * factor) as u64).max(LEAST_OVERHEAD));
        let python = self.mebibytes("", "spark.executor.pyspark.memory")?.filter(|_| self.0["type"] == "Python");
        let off_heap =
            self.parsed("", "spark.memory.offHeap.size", "an amount of memory", |text| mebibytes(text, 0))?;
        let off_heap = off_heap.filter(|_| self.is_on("", "spark.memory.offHeap.enabled"));
        let further = [python, off_heap].into_iter().flatten().filter(|_| role == "executor");
        Ok(heap + overhead + further.sum::<u64>())
    }

    fn template(&self, role: &str) -> Result<Value, String> {
        let own = &self.0[role];
        let mut template = own["template"].clone();
        let name = format!("spark-kubernetes-{role}");
        if items(&template["spec"]["containers"]).is_empty() {
            push(&mut template, &["spec", "containers"], json!({"name": name}));
        }
        let cpu = (self.get(&format!("{role}.coreRequest"), &format!("spark.kubernetes.{role}.request.cores")))
            .or_else(|| self.get(&format!("{role}.cores"), &format!("spark.{role}.cores")));
        let mut requests = vec![
            ("cpu".to_owned(), cpu.map_or("1".to_owned(), |(_, cores)| cores)),
            ("memory".to_owned(), format!("{}Mi", self.memory(role)?)),
        ];
        let vendor = self.get("", &format!("spark.{role}.resource.gpu.vendor")).map(|(_, it)| format!("{it}/gpu"));
        let device = non_empty(&own["gpu"]["name"]).map(str::to_owned).or(vendor);
        let devices = self.count(&format!("{role}.gpu.quantity"), &format!("spark.{role}.resource.gpu.amount"))?;
        let devices = device.zip(devices.map(|count| count.to_string()));
        let main = items(&template["spec"]["containers"]).iter().position(|it| it["name"] == *name).unwrap_or(0);
        let main = &mut template["spec"]["containers"][main];
        for (device, count) in devices.iter() {
            *entry(main, &["resources", "limits", device]) = count.as_str().into();
        }
        requests.extend(devices);
        for (resource, amount) in requests {
            *entry(main, &["resources", "requests", &resource]) = amount.into();
        }
        if main["image"].is_null() {
            main["image"] = non_empty(&own["image"]).or(non_empty(&self.0["image"])).unwrap_or("spark").into();
        }
        for (from, to) in
            [("sidecars", "containers"), ("initContainers", "initContainers"), ("tolerations", "tolerations")]
        {
            items(&own[from]).iter().for_each(|item| push(&mut template, &["spec", to], item.clone()));
        }
        for field in ["affinity", "hostNetwork", "priorityClassName", "schedulerName"] {
            if !own[field].is_null() {
                template["spec"][field] = own[field].clone();
            }
        }
        for (map, path) in [
            (&self.0["nodeSelector"], ["spec", "nodeSelector"]),
            (&own["nodeSelector"], ["spec", "nodeSelector"]),
            (&own["labels"], ["metadata", "labels"]),
            (&own["annotations"], ["metadata", "annotations"]),
        ] {
            for (key, value) in map.as_object().into_iter().flatten() {
                *entry(&mut template, &[path[0], path[1], key]) = value.clone();
            }
        }
        for (setting, value) in self.0["sparkConf"].as_object().into_iter().flatten() {
            if let Some(key) = selected_label(setting, role) {
                *entry(&mut template, &["spec", "nodeSelector", key]) = value.clone();
            }
        }
        Ok(template)
    }
}

/// The key of the node label that a setting selects for the role.
fn selected_label<'a>(setting: &'a str, role: &str) -> Option<&'a str> {
    let rest = setting.strip_prefix("spark.kubernetes.")?;
    rest.strip_prefix(role).and_then(|it| it.strip_prefix('.')).unwrap_or(rest).strip_prefix("node.selector.")
}

/// As the JVM writes it, in powers of 1024. A bare number is in units of two to the power of `bare` bytes.
fn mebibytes(text: &str, bare: u32) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim_end_matches('b').trim_end_matches('i') {
        "" if unit.is_empty() => bare,
        "" => 0,
        prefix => 10 * (1 + ["k", "m", "g", "t", "p"].iter().position(|known| *known == prefix)? as u32),
    };
    Some(digits.parse::<u64>().ok()?.checked_mul(1 << shift)? >> 20)
}

/// Takes what is not read out of a snapshot's copy, since settings and environments may hold secrets.
pub fn redact(object: &mut Value) {
    edit_each(object, "spec.sparkConf", &|settings| {
        let selects = |key: &str| ["driver", "executor"].iter().any(|role| selected_label(key, role).is_some());
        let is_read = |key: &str| selects(key) || SETTINGS.split_whitespace().any(|end| key.ends_with(end));
        settings.as_object_mut().into_iter().for_each(|all| all.retain(|key, _| is_read(key)));
    });
    for role in ["spec.driver", "spec.executor"] {
        edit_each(object, role, &|role| {
            let Some(fields) = role.as_object_mut() else { return };
            fields.retain(|key, _| ROLE_FIELDS.split_whitespace().any(|read| read == key));
            fields.get_mut("annotations").into_iter().for_each(keep_read_annotations);
            for list in ["sidecars", "initContainers"] {
                let Some(containers) = fields.get_mut(list) else { continue };
                let pod = super::template::essentials(&json!({"spec": {"containers": containers}}));
                *containers = pod["spec"]["containers"].clone();
            }
        });
    }
}
