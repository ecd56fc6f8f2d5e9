//! The CEL expressions that select devices.
//!
//! Users write them, so each is bounded before it runs: in length, in the functions that it calls and in its loops. One
//! that is past a bound is not wrong. It is left to kube-scheduler.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value};

use super::functions::{self, DOMAIN, Ordered};
use crate::api::limits::SELECTOR;
use crate::scheduling::model::{AttributeValue, Device, Text};

/// Operators and brackets in one expression. It bounds the depth of the syntax tree before that is built.
const MOST_PUNCTUATION: usize = 160;
const MOST_NESTING: u16 = 24;
/// The parser and the interpreter recurse, with large frames. They get a stack that the deepest tree fits in.
const STACK: usize = 64 << 20;
/// Turns of all loops in one evaluation.
const MOST_ITERATIONS: usize = 256;
/// Each `+` can double a value.
const MOST_ADDITIONS: usize = 4;
/// The work of setting one evaluation up, and of compiling a regular expression.
const SETUP_WORK: usize = 200;
const REGEX_WORK: usize = 2_000;

/// Those that return nothing much larger than their arguments.
const FUNCTIONS: &str = "size contains startsWith endsWith matches lowerAscii upperAscii trim split substring indexOf \
    lastIndexOf charAt int uint double bool string orValue or hasValue value of none intersects equivalent \
    quantity isQuantity semver isSemver compareTo isGreaterThan isLessThan asInteger major minor patch";

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for library in [cel::extensions::bindings, cel::extensions::strings, cel::extensions::sets] {
        library(&mut env).expect("the libraries declare different functions");
    }
    env.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS as u64));
    Arc::new(env)
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selection {
    Matches,
    Differs,
    /// It reads an attribute that the device lacks. kube-scheduler then gives up on the pod.
    Fails,
    /// Muster cannot tell.
    Unknown,
}

pub struct DeviceSelector {
    expression: IdedExpr,
    /// Its strings and field names. It cannot read the value of an attribute that is not among them.
    names: Option<BTreeSet<String>>,
    /// The most that one evaluation costs.
    work: usize,
}

impl DeviceSelector {
    /// Absent if it cannot be read, or is past a bound.
    pub fn compile(source: &str) -> Option<Self> {
        let punctuation = source.chars().filter(|it| ".[({+-*/%!?<>=&|".contains(*it)).count();
        if source.len() > SELECTOR.most || punctuation + source.matches("in").count() > MOST_PUNCTUATION {
            return None;
        }
        let parser = ENV.parser().enable_optional_syntax(true).max_recursion_depth(MOST_NESTING);
        let mut expression = stacker::grow(STACK, || parser.parse(source)).ok()?;
        let mut survey = Survey { names: Some(BTreeSet::new()), ..Survey::default() };
        let mut stack = vec![(&mut expression, 1)];
        while let Some((next, times)) = stack.pop() {
            survey.visit(&mut next.expr, times, &mut stack)?;
        }
        let Survey { names, work, additions } = survey;
        (additions <= MOST_ADDITIONS).then_some(Self { expression, names, work: SETUP_WORK + work })
    }

    pub fn work(&self) -> usize {
        self.work
    }

    /// Equal for devices that it cannot tell apart, as most are: they differ only in a UUID or a bus address.
    pub fn fingerprint(&self, driver: &Text, device: &Device) -> u64 {
        let mut hasher = rustc_hash::FxHasher::default();
        (driver, device.is_consumable).hash(&mut hasher);
        let mut read = DefaultHasher::new();
        for attribute in &device.attributes {
            attribute.name.hash(&mut hasher);
            let name = attribute.name.rsplit('/').next().unwrap_or_default();
            if self.names.as_ref().is_none_or(|names| names.contains(name)) {
                attribute.hash(&mut read);
            }
        }
        hasher.finish() ^ read.finish()
    }

    pub fn evaluate(&self, driver: &Text, device: &Device) -> Selection {
        let mut context = Context::with_env(ENV.clone());
        functions::declare(&mut context).expect("the standard library has none of these functions");
        context.add_variable_from_value("device", value_of(driver, device));
        match stacker::grow(STACK, || context.resolve(&self.expression)) {
            Ok(Value::Bool(true)) => Selection::Matches,
            Ok(Value::Bool(false)) => Selection::Differs,
            Err(ExecutionError::NoSuchKey(_)) => Selection::Fails,
            _ => Selection::Unknown,
        }
    }
}

#[derive(Default)]
struct Survey {
    names: Option<BTreeSet<String>>,
    work: usize,
    additions: usize,
}

impl Survey {
    /// Notes one node of the tree, which is evaluated up to `times`, and puts its children on the stack.
    fn visit<'a>(
        &mut self,
        expr: &'a mut Expr,
        times: usize,
        stack: &mut Vec<(&'a mut IdedExpr, usize)>,
    ) -> Option<()> {
        let is_literal = |it: &IdedExpr| matches!(it.expr, Expr::Literal(_));
        self.work += 3 * times;
        match expr {
            Expr::Ident(_) => {}
            Expr::Literal(LiteralValue::String(text)) => self.name(text.inner()),
            Expr::Literal(_) => {}
            Expr::Select(select) => {
                self.name(&select.field);
                stack.push((&mut select.operand, times));
            }
            // A list that repeats a variable could grow with each `cel.bind`.
            Expr::List(list) if list.elements.len() < 2 || list.elements.iter().all(is_literal) => {
                stack.extend(list.elements.iter_mut().map(|it| (it, times)));
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return None };
                    (is_literal(&entry.key) && is_literal(&entry.value)).then_some(())?;
                    stack.push((&mut entry.key, times));
                }
            }
            Expr::Call(call) => {
                self.call(call, times)?;
                stack.extend(call.target.iter_mut().map(|it| &mut **it).chain(&mut call.args).map(|it| (it, times)));
            }
            Expr::Comprehension(it) => {
                let turns = match &it.iter_range.expr {
                    Expr::List(list) => (times * list.elements.len()).min(MOST_ITERATIONS),
                    _ => MOST_ITERATIONS,
                };
                let it = &mut **it;
                stack.extend([(&mut it.iter_range, times), (&mut it.accu_init, times), (&mut it.result, times)]);
                stack.extend([(&mut it.loop_cond, turns), (&mut it.loop_step, turns)]);
            }
            _ => return None,
        }
        Some(())
    }

    fn call(&mut self, call: &mut CallExpr, times: usize) -> Option<()> {
        let is_operator = call.func_name.contains(['_', '@']);
        (is_operator || FUNCTIONS.split_whitespace().any(|known| known == call.func_name)).then_some(())?;
        let key = call.args.last().and_then(|last| match &last.expr {
            Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
            _ => None,
        });
        match &*call.func_name {
            operators::ADD => self.additions += 1,
            "matches" => {
                // Counted repetition makes a short pattern compile to a large one.
                key.filter(|pattern| !pattern.contains('{'))?;
                self.work += times * REGEX_WORK * (1 + key?.len() / 16);
            }
            operators::INDEX | operators::OPT_INDEX if key.is_none() => self.names = None,
            _ => {}
        }
        let is_by_domain = |it: &IdedExpr| matches!(&it.expr, Expr::Select(select) if ["attributes", "capacity"].contains(&&*select.field));
        if call.func_name == operators::INDEX && call.args.first().is_some_and(is_by_domain) {
            call.func_name = DOMAIN.to_owned();
        }
        Some(())
    }

    fn name(&mut self, name: &str) {
        if let Some(names) = &mut self.names {
            names.insert(name.to_owned());
        }
    }
}

fn value_of(driver: &Text, device: &Device) -> Value {
    let [mut attributes, mut capacity] = [0; 2].map(|_| HashMap::<&str, HashMap<&str, Value>>::new());
    for attribute in &device.attributes {
        let (domain, name) = attribute.name.split_once('/').unwrap_or_default();
        let (domains, value) = match &attribute.value {
            AttributeValue::Int(number) => (&mut attributes, Value::Int(*number)),
            AttributeValue::Bool(flag) => (&mut attributes, Value::Bool(*flag)),
            AttributeValue::String(text) => (&mut attributes, Value::from(&**text)),
            AttributeValue::Version(text) => (&mut attributes, Ordered::version(text).map_or(Value::Null, Value::from)),
            AttributeValue::Capacity(amount) => (&mut capacity, Ordered::Quantity(**amount).into()),
        };
        domains.entry(domain).or_default().insert(name, value);
    }
    Value::from(HashMap::from([
        ("driver", Value::from(&**driver)),
        ("allowMultipleAllocations", Value::Bool(device.is_consumable)),
        ("attributes", attributes.into()),
        ("capacity", capacity.into()),
    ]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduling::model::{Attribute, Shared};

    fn gpu(uuid: &str) -> Device {
        let attributes = [
            ("model", AttributeValue::String("H100 SXM".into())),
            ("uuid", AttributeValue::String(uuid.into())),
            ("index", AttributeValue::Int(3)),
            ("healthy", AttributeValue::Bool(true)),
            ("cuda", AttributeValue::Version("9.0.0".into())),
            ("memory", AttributeValue::Capacity(Box::new("80Gi".parse().unwrap()))),
        ];
        let named =
            attributes.map(|(name, value)| Shared::new(Attribute { name: format!("g.io/{name}").into(), value }));
        Device { attributes: named.into(), ..Device::default() }
    }

    #[test]
    fn expressions_mean_what_they_do_to_kubernetes() {
        use Selection::*;
        for (source, expected) in [
            ("device.driver == 'g.io' && device.attributes['g.io'].index < 4", Matches),
            ("device.attributes['g.io'].model in ['A100', 'L4']", Differs),
            ("device.attributes['g.io'].model.lowerAscii().matches('^.*h100.*$')", Matches),
            ("device.capacity['g.io'].memory.compareTo(quantity('80Gi')) == 0", Matches),
            ("device.capacity['g.io'].memory.isGreaterThan(quantity('1Ti'))", Differs),
            ("device.capacity['g.io'].memory == quantity('81920Mi')", Matches),
            ("device.attributes['g.io'].cuda.isLessThan(semver('10.0.0'))", Matches),
            ("device.attributes['g.io'].cuda.major() == 9", Matches),
            ("cel.bind(g, device.attributes['g.io'], g.healthy && g.index == 3)", Matches),
            ("device.attributes['g.io'].?profile.orValue('none') == 'none'", Matches),
            ("has(device.attributes['other.io'].model)", Differs),
            ("'other.io' in device.attributes", Differs),
            ("['A100', 'H100'].exists(it, device.attributes['g.io'].model.startsWith(it))", Matches),
            ("device.allowMultipleAllocations", Differs),
            ("device.attributes['g.io'].profile == '1g.5gb'", Fails),
            ("device.attributes['g.io'].index.compareTo(quantity('1')) == 0", Unknown),
        ] {
            let selector = DeviceSelector::compile(source).unwrap_or_else(|| panic!("{source}"));
            assert_eq!(selector.evaluate(&"g.io".into(), &gpu("a")), expected, "{source}");
        }
    }

    #[test]
    fn only_the_attributes_that_it_can_read_tell_devices_apart() {
        for (source, tells_apart) in [
            ("device.attributes['g.io'].model == 'L4'", false),
            ("device.attributes['g.io'].uuid == 'a'", true),
            ("device.attributes['g.io']['uuid'] == 'a'", true),
            ("device.attributes['g.io'].exists(key, device.attributes['g.io'][key] == 'a')", true),
        ] {
            let selector = DeviceSelector::compile(source).unwrap();
            let [one, other] = ["a", "b"].map(|uuid| selector.fingerprint(&"g.io".into(), &gpu(uuid)));
            assert_eq!(one != other, tells_apart, "{source}");
        }
    }

    #[test]
    fn what_could_cost_much_is_left_to_kube_scheduler() {
        let doubling = (0..8).fold("s.size() > 0".to_owned(), |inner, _| format!("cel.bind(s, s + s, {inner})"));
        for source in [
            format!("{}true{}", "(".repeat(100), ")".repeat(100)),
            format!("1{} == 1", " * 1".repeat(1000)),
            format!("true{}", " in x".repeat(1000)),
            format!("cel.bind(s, 'x', {doubling})"),
            "cel.bind(a, [1], [a, a].size() > 0)".to_owned(),
            "device.driver.matches('(a{1000}){1000}')".to_owned(),
            "device.driver.replace('', device.driver) == ''".to_owned(),
            "device.driver ==".to_owned(),
        ] {
            assert!(DeviceSelector::compile(&source).is_none(), "{source}");
        }
        let numbers = format!("[{}]", vec!["1"; 30].join(","));
        let loops = format!("{numbers}.all(a, {numbers}.all(b, {numbers}.all(c, true)))");
        let longest_chain = format!("1{} == 1", " * 1".repeat(MOST_PUNCTUATION - 2));
        let evaluate = |source| DeviceSelector::compile(source).map(|it| it.evaluate(&"g.io".into(), &gpu("a")));
        assert_eq!(evaluate(&loops), Some(Selection::Unknown));
        assert!(evaluate(&longest_chain).is_none_or(|selection| selection == Selection::Matches));
    }
}
