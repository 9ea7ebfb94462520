// Tests libgramlens through its installed header. The arguments are the path of tests/data, and a
// directory with the tiny Llama, a tokenizer and a chat template.
//
// Expected risks are PyTorch's, from tests/data/probes, and statistics come from their formulas.

#include <gramlens.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define NEAR(value, expected) CHECK(fabs((value) - (expected)) < 1e-4)
#define OK(call) expect(call, GRAMLENS_OK, "", __LINE__)
#define FAILS(call, kind, phrase) expect(call, GRAMLENS_ERROR_##kind, phrase, __LINE__)

static const char *const REQUEST =
    "{\"prompt\": \"Où?\", \"response\": \"It is 3.14 or so. Is it?\\n\\nNo\"}";
static const double REQUEST_RISK = 0.58775273;
static const char *const QUESTION = "{\"tokens\": [5, 6, 7, 8, 9]}";
static const double ANSWER_RISK = 0.48778671;
static const double TOKEN_RISKS[] = {0.61056491, 0.64304623, 0.6687841,
                                     0.65920351, 0.63888026, 0.62820698};

static gramlens_engine *engine;
static gramlens_probe *probe;

static void check(bool holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\n", line, what);
        exit(1);
    }
}

static void expect(gramlens_error *error, uint32_t code, const char *phrase, int line) {
    const char *message = gramlens_error_message(error);
    check(gramlens_error_code(error) == code && strstr(message, phrase), message, line);
    gramlens_free(error);
}

static gramlens_contents contents_of(gramlens_result *result) {
    gramlens_contents contents;
    OK(gramlens_result_read(result, &contents));
    return contents;
}

// Gives the first number of a list in a result's JSON, and frees the result.
static double first_of(gramlens_result *result, const char *key) {
    const char *found = strstr(contents_of(result).json, key);
    CHECK(found != NULL);
    double value = strtod(strpbrk(found + strlen(key), "-0123456789"), NULL);
    CHECK(gramlens_free(result));
    return value;
}

static void *engine_gives_pytorchs_risks(void *unused) {
    gramlens_result *result;
    OK(gramlens_engine_score(engine, REQUEST, NULL, probe, &result));
    gramlens_contents scored = contents_of(result);
    NEAR(scored.risk, REQUEST_RISK);
    CHECK(scored.text == NULL && scored.token_count == 23 && scored.sentence_count == 3);
    CHECK(scored.tokens[1].start == 2 && scored.tokens[1].end == 5);
    NEAR(scored.tokens[1].risk, 0.56548703);
    CHECK(strstr(scored.json, "hidden_score") == NULL);
    CHECK(gramlens_free(result));

    OK(gramlens_engine_generate(engine, QUESTION, "{\"max_tokens\": 6}", probe, &result));
    NEAR(contents_of(result).risk, ANSWER_RISK);
    CHECK(strlen(contents_of(result).text) == 6);
    CHECK(gramlens_free(result));
    return unused;
}

static void threads_share_an_engine(void) {
    pthread_t threads[4];
    for (int at = 0; at < 4; at++) {
        CHECK(pthread_create(&threads[at], NULL, engine_gives_pytorchs_risks, NULL) == 0);
    }
    for (int at = 0; at < 4; at++) pthread_join(threads[at], NULL);
}

static void wrong_arguments_are_errors(void) {
    gramlens_result *result = NULL;
    gramlens_engine *other = NULL;
    gramlens_probe *freed;
    OK(gramlens_probe_load("starter", NULL, &freed));
    FAILS(gramlens_engine_score(engine, REQUEST, NULL, freed, &result), PROBE, "another model");
    CHECK(gramlens_free(freed) && !gramlens_free(freed) && !gramlens_free(NULL));

    FAILS(gramlens_engine_score(engine, REQUEST, NULL, freed, &result), USAGE, "freed");
    FAILS(gramlens_engine_score(NULL, REQUEST, NULL, NULL, &result), USAGE, "engine is NULL");
    FAILS(gramlens_engine_score((void *)probe, REQUEST, NULL, NULL, &result), USAGE, "engine");
    FAILS(gramlens_engine_score((void *)&result, REQUEST, NULL, NULL, &result), USAGE, "engine");
    FAILS(gramlens_engine_score(engine, NULL, NULL, NULL, &result), USAGE, "request is NULL");
    FAILS(gramlens_engine_score(engine, "\xff", NULL, NULL, &result), USAGE, "UTF-8");
    FAILS(gramlens_engine_score(engine, REQUEST, NULL, NULL, NULL), USAGE, "result is NULL");
    FAILS(gramlens_engine_score(engine, "{", NULL, NULL, &result), REQUEST, "JSON");
    FAILS(gramlens_engine_score(engine, REQUEST, "[]", NULL, &result), OPTIONS, "options");
    FAILS(gramlens_engine_score(engine, REQUEST, "{\"layers\": [3]}", NULL, &result), OPTIONS, "3");
    FAILS(gramlens_engine_generate(engine, QUESTION, "{\"n\": 2}", NULL, &result), OPTIONS, "`n`");
    FAILS(gramlens_engine_load("/no/such/model", NULL, &other), MODEL, "/no/such/model");
    FAILS(gramlens_engine_load("m", "{\"precision\": \"x\"}", &other), OPTIONS, "exact");
    FAILS(gramlens_probe_load(NULL, NULL, &freed), USAGE, "name is NULL");
    FAILS(gramlens_result_read(NULL, NULL), USAGE, "result is NULL");
    FAILS(gramlens_scheduler_new(engine, NULL), USAGE, "scheduler is NULL");
    FAILS(gramlens_scheduler_cancel((void *)engine, 1), USAGE, "scheduler");
    FAILS(gramlens_observer_end(NULL), USAGE, "observer is NULL");
    CHECK(result == NULL && other == NULL);
}

static void observer_gives_the_formulas_values(void) {
    gramlens_host host = {.layers = 1, .width = 2, .query_heads = 1, .key_heads = 1, .head_width = 2};
    const char *options = "{\"statistics\": [\"hidden_score\", \"attention_score\", \"log_prob\"]}";
    gramlens_observer *observer;
    FAILS(gramlens_observer_new(NULL, NULL, NULL, &observer), USAGE, "host is NULL");
    FAILS(gramlens_observer_new(&host, NULL, probe, &observer), PROBE, "wide");
    OK(gramlens_observer_new(&host, options, NULL, &observer));
    uint32_t flags;
    OK(gramlens_observer_reads(observer, 0, &flags));
    CHECK(flags == (GRAMLENS_READS_STATES | GRAMLENS_READS_ATTENTION | GRAMLENS_READS_LOG_PROBS));

    // The rows are (2, 0) and (0, 3), as a float32 tensor with gaps plus a bfloat16 one.
    float first[] = {1, 0, 99, 0, 2, 99}, zeros[4] = {0}, log_prob = -0.5f;
    uint16_t second[] = {0x3f80, 0, 0, 0x3f80};
    gramlens_tensor states = {first, GRAMLENS_F32, 2, {2, 2}, {3, 1}};
    gramlens_tensor addend = {second, GRAMLENS_BF16, 2, {2, 2}, {0}};
    gramlens_tensor heads = {zeros, GRAMLENS_F32, 3, {2, 1, 2}, {0}};
    gramlens_segment segment = {.id = 7, .count = 2, .response_start = 1};

    FAILS(gramlens_observer_states(observer, 0, &states, NULL), USAGE, "outside a step");
    FAILS(gramlens_observer_begin(observer, NULL, 1), USAGE, "segments is NULL");
    FAILS(gramlens_observer_begin(observer, &segment, SIZE_MAX), USAGE, "memory");
    OK(gramlens_observer_begin(observer, &segment, 1));
    gramlens_tensor wrong[] = {
        {NULL, GRAMLENS_F32, 2, {2, 2}, {0}},  {first, 9, 2, {2, 2}, {0}},
        {first, GRAMLENS_F32, 5, {2, 2}, {0}}, {first, GRAMLENS_F32, 2, {2, 3}, {0}},
        {first, GRAMLENS_F32, 2, {1, 2}, {0}}, {first, GRAMLENS_F32, 2, {SIZE_MAX, 2}, {0}},
    };
    for (size_t at = 0; at < sizeof wrong / sizeof *wrong; at++) {
        FAILS(gramlens_observer_states(observer, 0, &wrong[at], NULL), USAGE, "");
    }
    OK(gramlens_observer_attention(observer, 0, &(gramlens_attention){.queries = heads, .keys = heads}));
    OK(gramlens_observer_states(observer, 0, &states, &addend));
    OK(gramlens_observer_end(observer));
    OK(gramlens_observer_log_probs(observer, 7, 1, &log_prob, NULL, 1));
    OK(gramlens_observer_fork(observer, 7, 8, 2));
    OK(gramlens_observer_remove(observer, 7));

    const char *keys[] = {"\"hidden_score\"", "\"attention_score\"", "\"mean\""};
    double expected[] = {log(4.0 * 9.0) / 2, (log(1.0) + log(0.5)) / 2, -0.5};
    gramlens_result *result;
    for (int at = 0; at < 3; at++) {
        OK(gramlens_observer_score(observer, &(gramlens_observed){.id = 8}, NULL, 0, &result));
        CHECK(isnan(contents_of(result).risk));
        NEAR(first_of(result, keys[at]), expected[at]);
    }
    FAILS(gramlens_observer_score(observer, &(gramlens_observed){.id = 7}, NULL, 0, &result), USAGE,
          "no sequence 7");
    FAILS(gramlens_observer_truncate(observer, 8, 3), USAGE, "not 3");
    CHECK(gramlens_free(observer));
}

// This frees the engine and the probe, which the scheduler must outlive.
static void scheduler_streams_scores_and_cancels(void) {
    gramlens_scheduler *scheduler;
    uint64_t answered, cancelled, scored;
    OK(gramlens_scheduler_new(engine, &scheduler));
    OK(gramlens_scheduler_generate(scheduler, QUESTION, "{\"max_tokens\": 6}", probe, &answered));
    OK(gramlens_scheduler_generate(scheduler, "{\"question\": \"Where?\"}", NULL, NULL, &cancelled));
    OK(gramlens_scheduler_score(scheduler, REQUEST, NULL, probe, &scored));
    FAILS(gramlens_scheduler_generate(scheduler, REQUEST, NULL, NULL, &scored), REQUEST, "already");
    CHECK(gramlens_free(engine) && gramlens_free(probe));

    size_t tokens = 0, risks = 0, results = 0;
    gramlens_event event;
    do {
        OK(gramlens_scheduler_next(scheduler, &event));
        // Its first token has been generated by now, and waits to be taken.
        OK(gramlens_scheduler_cancel(scheduler, cancelled));
        CHECK(event.ticket != cancelled && event.kind != GRAMLENS_EVENT_FAILED);
        if (event.kind == GRAMLENS_EVENT_TOKEN) {
            CHECK(event.token == 9 && event.log_prob <= 0 && strlen(event.text) == 1);
            tokens++;
        } else if (event.kind == GRAMLENS_EVENT_TOKEN_RISK) {
            CHECK(event.index == risks && risks < 6);
            NEAR(event.risk, TOKEN_RISKS[risks++]);
        } else if (event.kind == GRAMLENS_EVENT_RESULT) {
            NEAR(contents_of(event.result).risk, event.ticket == scored ? REQUEST_RISK : ANSWER_RISK);
            results += gramlens_free(event.result);
        }
    } while (event.kind != GRAMLENS_EVENT_IDLE);
    CHECK(tokens == 6 && risks == 6 && results == 2);
    CHECK(gramlens_free(scheduler));
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    CHECK(gramlens_abi_version() == GRAMLENS_ABI_VERSION);
    CHECK(strcmp(gramlens_version(), PACKAGE_VERSION) == 0);
    char path[4096];
    snprintf(path, sizeof path, "%s/probes/tokens.safetensors", arguments[1]);
    OK(gramlens_probe_load(path, NULL, &probe));
    OK(gramlens_engine_load(arguments[2], "{\"device\": \"cpu\"}", &engine));

    threads_share_an_engine();
    wrong_arguments_are_errors();
    observer_gives_the_formulas_values();
    scheduler_streams_scores_and_cancels();
    puts("the C tests have passed");
}
