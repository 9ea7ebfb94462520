//! `gramlens study probes`: answers the sets, reads the answers once, and fits to what it has read.

mod options;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use gramlens_fit::probes::Study;
use gramlens_fit::probes::ablations::Ablations;
use gramlens_fit::probes::comparison::{Methods, Sampled};
use gramlens_fit::probes::data::{Data, Gatherer};
use gramlens_fit::probes::figures::{Figures, Place};
use gramlens_judge::Judge;
use gramlens_pages::probes as pages;
use gramlens_records::whole_file::WholeFile;
use indicatif::DecimalBytes;

pub(super) use self::options::Arguments;
use super::write;
use crate::cli::generate::Answering;
use crate::cli::{FAILURE, SUCCESS, tell};
use crate::engine::{Engine, EngineBuilder};
use crate::pipeline::responder::Responder;
use crate::study::inputs::{NO_ROOM, model_size, pool};
use crate::study::probes::estimate::disk_bytes;
use crate::study::probes::kept::Kept;
use crate::study::probes::sampling::{self, SAMPLES};
use crate::study::probes::sets::{Set, Written};
use crate::study::probes::{Subject, extract, fallback};
use crate::terminal::{self, Counter};

const OUTPUTS: [&str; 2] = ["results.csv", "report.html"];

struct Run<'a> {
    arguments: &'a Arguments,
    sets: &'a [Set],
    kept: &'a Kept,
    judge: Arc<Judge>,
    outputs: [WholeFile; 2],
    /// The page names the settings in this sentence.
    settings: String,
    figures: Figures,
    status: u8,
    /// This is the fingerprint of a local fallback, once it has answered.
    fallback: Option<String>,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { output, models, model, seed, .. } = arguments;
    let limit = arguments.limit.map_or(usize::MAX, NonZeroUsize::get);
    let mapping = arguments.reading.mapping()?;
    let sets = &Set::open_all(&arguments.sets, &mapping, output, limit, arguments.held_out, tell)?;
    super::make_folder(output)?;
    let others = (2..=models.0.len()).map(|number| format!("model-{number}"));
    let kinds: Vec<_> =
        ["answers", "samples", "fallback"].map(String::from).into_iter().chain(others).collect();
    let answers = sets.iter().flat_map(|set| kinds.iter().map(|kind| set.file(kind)));
    let read = [&arguments.sets[..], &model.files()].concat();
    for path in answers.chain(OUTPUTS.map(|name| output.join(name))) {
        sets[0].check_output(&path, &read)?;
    }
    let [results, report] = OUTPUTS.map(|name| WholeFile::new(&output.join(name)));
    let (outputs, kept) = ([results?, report?], &Kept::open(&output.join("kept"))?);

    let others = arguments.later_models()?;
    let judge = Arc::new(arguments.judge.open(model.device, model.precision)?);
    let engine = model.load()?;
    if let Some(refusal) = engine.encoder.text_refusal() {
        bail!("{refusal}");
    }
    terminal::say(format_args!(
        "a whole run takes roughly {} of disk. Each stage of the models' work tells its time left \
         as it goes, and finished work is not done again",
        DecimalBytes(disk_bytes(&engine, sets, &others)?)
    ));
    let labels = match &*judge {
        Judge::Match => "An answer is right if it has the words of a reference".into(),
        Judge::Model(judge) => format!("The answers are model-labelled, by {}", judge.name()),
    };
    let settings =
        format!("Seed {seed}, {} precision, on {}. {labels}.", model.precision, engine.device());
    let (figures, status) = (Figures::default(), SUCCESS);
    Run { arguments, sets, kept, judge, outputs, settings, figures, status, fallback: None }
        .all(engine)
}

fn subject(Answering { engine, judge, precision }: &Answering) -> Subject<'_> {
    Subject { engine, judge, precision: *precision }
}

impl Run<'_> {
    fn all(mut self, engine: Engine) -> Result<u8> {
        let (data, sampled) = self.read_first_model(engine)?;
        let study = Study { data: &data, memory: self.kept, seed: self.arguments.seed };
        let mut methods = Vec::new();
        for (at, (set, sampled)) in self.sets.iter().zip(&sampled).enumerate() {
            terminal::say(format_args!("{}: fitting every method in five folds", set.name));
            methods.push(study.methods((at, &set.name), sampled, &mut self.figures)?);
            study.compare(&methods[at], set.held_out, &mut self.figures);
            self.write(false)?;
        }
        terminal::say(format_args!("the main table is in {}", self.report()));
        if let Some(name) = &self.arguments.fallback {
            self.route(name, study, &methods)?;
        }
        if methods.len() > 1 {
            terminal::say("training on each set, and testing on the others");
            study.transfer(&methods, &mut self.figures)?;
            self.write(false)?;
        }
        if self.arguments.models.0.len() > 1 {
            self.compare_models(study)?;
        }
        // If the first set cannot be trained on, a note says so already.
        if let Ok(ablations) = Ablations::new(study, &self.sets[0].name, usize::MAX) {
            for (number, (name, run)) in (1..).zip(Ablations::ALL) {
                terminal::say(format_args!(
                    "ablation {number} of {}: {name}",
                    Ablations::ALL.len()
                ));
                run(&ablations, &mut self.figures)?;
                self.write(false)?;
            }
        }
        self.write(true)?;
        self.figures.notes.iter().for_each(terminal::say);
        terminal::say(format_args!("the report is {}", self.report()));
        io::stdout().write_all(pages::for_terminal(&self.figures).as_bytes())?;
        Ok(self.status)
    }

    fn report(&self) -> String {
        self.arguments.output.join(OUTPUTS[1]).display().to_string()
    }

    /// Writes the figures that there are so far.
    fn write(&self, is_finished: bool) -> Result<()> {
        let Self { arguments, settings, figures, outputs: [results, report], .. } = self;
        write(results, pages::csv(figures)?)?;
        write(report, pages::html(&arguments.models.0[0], settings, figures, is_finished))
    }

    /// Notes work that failed, which the run goes on without.
    fn fail(&mut self, note: String) {
        self.figures.notes.push(note);
        self.status = FAILURE;
    }

    fn answering(&self, engine: Engine) -> Answering {
        let (judge, precision) = (self.judge.clone(), self.arguments.model.precision);
        Answering { engine: engine.into(), judge, precision }
    }

    /// Answers a set's first `count` questions greedily, and reads the answers back from the file
    /// of this kind.
    fn answer(
        &mut self,
        model: &Answering,
        set: &Set,
        kind: &str,
        count: usize,
    ) -> Result<Vec<Written>> {
        terminal::say(format_args!("{}: {count} questions to {}", set.name, model.engine.name));
        let file = set.file(kind);
        self.status |= model.greedily(&file, set.input(count)?, count)?;
        let written = Written::read_all(&file)?;
        for (key, what) in [("error", "answered"), ("judge_error", "judged")] {
            let causes: Vec<_> = written.iter().filter_map(|it| it.text(key)).collect();
            let Some(first) = causes.first() else { continue };
            // As in `generate --resume`, a failure is kept like any result.
            let note = format!(
                "{} of {count} questions could not be {what}; the first: {first}. To try again, \
                 delete {}.",
                causes.len(),
                file.display()
            );
            // A fallback may be one of the compared models too.
            if !self.figures.notes.contains(&note) {
                self.figures.notes.push(note);
            }
        }
        Ok(written)
    }

    fn extract(
        &mut self,
        model: &Answering,
        at: usize,
        written: &[Written],
        into: &mut Gatherer,
    ) -> Result<()> {
        let name = &self.sets[at].name;
        terminal::say(format_args!("{name}: reading the answers' states and statistics"));
        let mut counter = Counter::up_to(written.iter().filter(|it| it.wrong.is_some()).count());
        let progress = &mut |done| counter.add(done);
        let failures = extract::extract(subject(model), (at, written), self.kept, into, progress)?;
        if let Some(first) = failures.first() {
            let count = failures.len();
            self.fail(format!("{count} answers to {name} could not be read; {first}."));
        }
        Ok(())
    }

    /// Does all that needs this model, which is then freed.
    fn read_first_model(&mut self, engine: Engine) -> Result<(Data, Vec<Vec<Sampled>>)> {
        let (mut gatherer, model) =
            (Gatherer::new(model_size(&engine.description), pool), self.answering(engine));
        for (at, set) in self.sets.iter().enumerate() {
            let written = self.answer(&model, set, "answers", set.questions.len())?;
            let place = Place::new("labels", &set.name);
            for (metric, wrong) in
                [("right", Some(false)), ("wrong", Some(true)), ("unlabelled", None)]
            {
                let count = written.iter().filter(|it| it.wrong == wrong).count();
                self.figures.count(&place, metric, count as f64, written.len());
            }
            self.extract(&model, at, &written, &mut gatherer)?;
        }
        let data = gatherer.finish().context(NO_ROOM)?;
        ensure!(
            !data.answers.is_empty(),
            "no answer has a label and states, so there is nothing to study. {}",
            self.figures.notes.join(" ")
        );

        let mut sampled = Vec::new();
        for (at, set) in self.sets.iter().enumerate() {
            let answers = data.of_set(at, usize::MAX);
            let place = Place::new("labels", &set.name);
            self.figures.add(&place, "accuracy", data.labels(&answers).accuracy(), answers.len());
            let (name, count, file) = (&set.name, set.held_out, set.file("samples"));
            terminal::say(format_args!("{name}: {SAMPLES} samples each of {count} questions"));
            self.status |= model.by_sampling(
                &file,
                set.input(count)?,
                count,
                SAMPLES as u64,
                self.arguments.seed,
            )?;
            let written = Written::read_all(&file)?;
            let mut counter = Counter::up_to(written.len());
            let progress = &mut |done| counter.add(done);
            let baselines = sampling::baselines(subject(&model), &written, self.kept, progress)?;
            let is_unjudged =
                |it: &&Sampled| it.semantic_entropy.is_none() && it.eigen_score.is_some();
            if let count @ 1.. = baselines.iter().filter(is_unjudged).count() {
                self.fail(format!(
                    "{count} questions of {name} have no semantic entropy, as the judge failed on them."
                ));
            }
            sampled.push(baselines);
        }
        Ok((data, sampled))
    }

    fn route(&mut self, name: &str, study: Study, methods: &[Methods]) -> Result<()> {
        let fallback = match self.arguments.open_fallback(name)? {
            Responder::Local(engine) => {
                self.fallback = Some(engine.fingerprint());
                Ok(self.answering(*engine))
            }
            remote => Err(remote),
        };
        for (set, methods) in self.sets.iter().zip(methods) {
            let seconds = match &fallback {
                Ok(local) => fallback::local(
                    &local.engine,
                    &self.answer(local, set, "fallback", set.held_out)?,
                )?,
                Err(remote) => {
                    terminal::say(format_args!(
                        "{}: {} questions to the fallback",
                        set.name, set.held_out
                    ));
                    let written = Written::read_all(&set.file("answers"))?;
                    let (seconds, failures) =
                        fallback::remote(remote, &self.judge, &written[..set.held_out], self.kept)?;
                    if let Some(first) = failures.first() {
                        let (count, name) = (failures.len(), &set.name);
                        self.fail(format!("{count} questions of {name} are not routed; {first}."));
                    }
                    seconds
                }
            };
            study.route(methods, &seconds, &mut self.figures);
            self.write(false)?;
        }
        Ok(())
    }

    /// Compares the models. Each one's probes learn from its own answers to the first set's
    /// held-out questions.
    fn compare_models(&mut self, first: Study) -> Result<()> {
        let (Arguments { models, model, .. }, set) = (self.arguments, &self.sets[0]);
        for (at, name) in models.0.iter().enumerate() {
            let data = if at == 0 {
                first.data
            } else {
                let model = self.answering(model.load_with(name, EngineBuilder::load)?);
                let is_fallback = self.fallback == Some(model.engine.fingerprint());
                let kind =
                    if is_fallback { "fallback".into() } else { format!("model-{}", at + 1) };
                let written = self.answer(&model, set, &kind, set.held_out)?;
                let mut gatherer = Gatherer::new(model_size(&model.engine.description), pool);
                self.extract(&model, 0, &written, &mut gatherer)?;
                &gatherer.finish().context(NO_ROOM)?
            };
            match Ablations::new(Study { data, ..first }, &set.name, set.held_out) {
                Ok(ablations) => ablations.model(name, &mut self.figures)?,
                Err(cause) => self.figures.notes.push(format!(
                    "{name} is left out of the comparison of models, on the {} questions of \
                     --held-out: {cause}.",
                    set.held_out
                )),
            }
            self.write(false)?;
        }
        Ok(())
    }
}
