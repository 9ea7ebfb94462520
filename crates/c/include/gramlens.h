// libgramlens tells from inside a language model whether its answer is likely wrong.
//
// A function that can fail returns NULL, or else an error, which you free like any other handle.
// After an error its outputs are as they were. A null pointer, a handle of the wrong kind and one that
// has been freed are all errors. Any thread may use any handle. Strings are UTF-8.
//
// Start each struct as all zeros, and set the fields that you need. docs/c.md has the rest.


#ifndef GRAMLENS_H
#define GRAMLENS_H

// This file is generated from the sources in crates/c. Do not edit it.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The version of this interface. Within one version, functions and constants are only added.
#define GRAMLENS_ABI_VERSION 1

// There is no error.
#define GRAMLENS_OK 0

// This request cannot be scored or answered. Others can.
#define GRAMLENS_ERROR_REQUEST 1

// An option makes no sense, or none for this model.
#define GRAMLENS_ERROR_OPTIONS 2

// The model cannot be found or read, or is of a kind that gramlens does not run.
#define GRAMLENS_ERROR_MODEL 3

// The probe cannot be read, or belongs to another model.
#define GRAMLENS_ERROR_PROBE 4

// The device is missing or has failed.
#define GRAMLENS_ERROR_DEVICE 5

// The device has too little memory.
#define GRAMLENS_ERROR_OUT_OF_MEMORY 6

// An argument is null or wrong, or a call is out of order.
#define GRAMLENS_ERROR_USAGE 7

// gramlens has a bug.
#define GRAMLENS_ERROR_INTERNAL 8

// The host keeps its tensors in the CPU's memory.
#define GRAMLENS_CPU 0

// The host keeps its tensors on a CUDA device.
#define GRAMLENS_CUDA 1

// A step needs a block's states.
#define GRAMLENS_READS_STATES 1

// A step needs a block's attention.
#define GRAMLENS_READS_ATTENTION 2

// A score needs the log-probabilities of the response's tokens.
#define GRAMLENS_READS_LOG_PROBS 4

// No request is under way, and no event waits.
#define GRAMLENS_EVENT_IDLE 0

// A step has run, and there is nothing to tell yet.
#define GRAMLENS_EVENT_STEP 1

// The model has generated `token`, with its `log_prob` and its `text`.
#define GRAMLENS_EVENT_TOKEN 2

// A token probe has given the `risk` of the request's token with this `index`, counted from 0.
#define GRAMLENS_EVENT_TOKEN_RISK 3

// The probe has given the `risk` of the answer.
#define GRAMLENS_EVENT_RISK 4

// The request has ended with a `result`, which is yours to free.
#define GRAMLENS_EVENT_RESULT 5

// The request has ended with an `error`, which is yours to free.
#define GRAMLENS_EVENT_FAILED 6

// The values are float32.
#define GRAMLENS_F32 0

// The values are float16.
#define GRAMLENS_F16 1

// The values are bfloat16.
#define GRAMLENS_BF16 2

// A model on a device.
typedef struct gramlens_engine gramlens_engine;

// Why a call has failed.
typedef struct gramlens_error gramlens_error;

// Gives scores and risks for a model that you run yourself.
typedef struct gramlens_observer gramlens_observer;

// A trained probe, which gives the risk of a wrong answer.
typedef struct gramlens_probe gramlens_probe;

// The scores of a request, or the answer to a question.
typedef struct gramlens_result gramlens_result;

// Runs requests that arrive over time side by side, with one KV cache.
typedef struct gramlens_scheduler gramlens_scheduler;

// The model that you run, and where you run it.
typedef struct gramlens_host {
    // The number of its blocks.
    size_t layers;
    // The width of its residual stream.
    size_t width;
    // The number of its query heads. Only the attention score needs this and the next two.
    size_t query_heads;
    // The number of its key heads.
    size_t key_heads;
    // The width of one head.
    size_t head_width;
    // If this is not 0, each attention comes with its log-sum-exp, and no keys are kept.
    uint32_t has_log_sum_exp;
    // The most bytes for the rows that are kept, or 0 for 4 GiB.
    size_t budget;
    // GRAMLENS_CPU or GRAMLENS_CUDA.
    uint32_t device;
    // The number of the CUDA device.
    uint32_t ordinal;
    // A CUcontext that outlives the observer, or NULL for the device's primary one.
    void *context;
    // A CUstream that outlives the observer, or NULL for the default one.
    void *stream;
} gramlens_host;

// A sequence to score. Only its id is needed, and all else counts positions.
typedef struct gramlens_observed {
    // The id of its segments.
    uint64_t id;
    // It is scored as if it ended before this, unless this is 0.
    size_t end;
    // The user's question begins here, which matters to a probe that pools over tokens.
    size_t question_start;
    // The response's text begins here.
    size_t response_start;
    // It ends before this. With 0, the response is all from the segments' response_start on.
    size_t response_end;
    // The answer within the response begins here.
    size_t answer_start;
    // It ends before this. With 0, there is no answer.
    size_t answer_end;
    // The id of each token, which per_token needs, or NULL.
    const uint32_t *tokens;
    // The number of those.
    size_t token_count;
    // The response's text, for a token probe's offsets and sentences, or NULL.
    const char *text;
    // With a text: the code point at which each token of the response starts, and the last one ends.
    const size_t *bounds;
    // The number of those, which is one more than the response has tokens.
    size_t bound_count;
} gramlens_observed;

// Rows of a step that hold consecutive tokens of one sequence.
typedef struct gramlens_segment {
    // Any number that you know the sequence by. It joins when this first appears.
    uint64_t id;
    // The first of its rows in the step's tensors.
    size_t row;
    // The number of those rows.
    size_t count;
    // The position of the first row's token.
    size_t position;
    // The length of the prompt, or 0 if it is not known.
    size_t response_start;
} gramlens_segment;

// Values on the observer's device. Its leading axes are [rows], or [batch, tokens] if it is padded.
typedef struct gramlens_tensor {
    // The address of the first value.
    const void *data;
    // GRAMLENS_F32, GRAMLENS_F16 or GRAMLENS_BF16.
    uint32_t element;
    // The number of axes, from 1 to 4.
    uint32_t rank;
    // The length of each axis, the slowest first.
    size_t shape[4];
    // The values from one entry of each axis to the next. All zeros stand for no gaps.
    size_t strides[4];
} gramlens_tensor;

// What one block's attention computed its logits from.
typedef struct gramlens_attention {
    // The step's queries as [rows, heads, head width], after any norm and the rotary embedding.
    struct gramlens_tensor queries;
    // The step's keys, likewise.
    struct gramlens_tensor keys;
    // The natural log-sum-exp of each row's logits as [rows, heads], or all zeros if there is none.
    struct gramlens_tensor log_sum_exp;
    // The factor of the logits, or 0 for the inverse square root of the head's width.
    float scale;
    // How many positions a token attends to, or 0 for all.
    size_t window;
} gramlens_attention;

// A token or a sentence of a response, with the probability that it is wrong.
typedef struct gramlens_span {
    // It starts at this Unicode code point of the response. Without a text, tokens are counted.
    size_t start;
    // It ends before this one.
    size_t end;
    // This is NaN if there is none.
    double risk;
} gramlens_span;

// What a result holds. Its pointers live as long as the result does.
typedef struct gramlens_contents {
    // The probability that the answer is wrong. It is NaN without a probe, or if a warning says why.
    double risk;
    // The generated answer. It is NULL for scores, and for an answer that is withheld.
    const char *text;
    // The whole result, with the keys that `gramlens score` or `gramlens generate` writes.
    const char *json;
    // With a token probe, the risk of each token.
    const struct gramlens_span *tokens;
    // The number of those.
    size_t token_count;
    // With a token probe and a text, the risk of each sentence.
    const struct gramlens_span *sentences;
    // The number of those.
    size_t sentence_count;
} gramlens_contents;

// Something that has happened to a request. Fields that its kind does not name are zero.
typedef struct gramlens_event {
    // One of the GRAMLENS_EVENT constants. Skip any that you do not know.
    uint32_t kind;
    // The request.
    uint64_t ticket;
    // A token's id.
    uint32_t token;
    // Its log-probability, at temperature 1.
    float log_prob;
    // The characters that it completes. They live until any thread takes the next event.
    const char *text;
    // Which token a risk is about.
    size_t index;
    // The probability of being wrong.
    double risk;
    // The request's answer or scores.
    struct gramlens_result *result;
    // Why it has none.
    struct gramlens_error *error;
} gramlens_event;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Gives the library's GRAMLENS_ABI_VERSION, to compare with the header's.
uint32_t gramlens_abi_version(void);

// Gives the release of gramlens, such as "0.1.0".
const char *gramlens_version(void);

// Frees a handle of any kind, in any order. It returns false if that is no live handle, as NULL
// is not.
bool gramlens_free(void *handle);

// Reads a probe. `name` is a file, a Hugging Face id or "starter", and `revision` may be NULL.
struct gramlens_error *gramlens_probe_load(const char *name,
                                           const char *revision,
                                           struct gramlens_probe **probe);

// Loads a model from a directory, or by its Hugging Face id. `options` is NULL, or a JSON object
// with any of "device", "precision", "revision", "template" and "adapter".
struct gramlens_error *gramlens_engine_load(const char *model,
                                            const char *options,
                                            struct gramlens_engine **engine);

// Scores one request, which is a JSON object as `gramlens score` reads it. `options` is NULL, or a
// JSON object with any of "statistics", "layers", "span", "ridge" and "perturb". `probe` may be NULL.
// With one, there are no statistics unless the options name some.
struct gramlens_error *gramlens_engine_score(const struct gramlens_engine *engine,
                                             const char *request,
                                             const char *options,
                                             const struct gramlens_probe *probe,
                                             struct gramlens_result **result);

// Answers one question, which is a JSON object with "messages", a "prompt" or a "question".
// `options` is NULL, or a JSON object with any of "max_tokens", "max_reasoning_tokens",
// "temperature", "top_p", "seed", "system" and "max_risk". `probe` may be NULL.
struct gramlens_error *gramlens_engine_generate(const struct gramlens_engine *engine,
                                                const char *question,
                                                const char *options,
                                                const struct gramlens_probe *probe,
                                                struct gramlens_result **result);

// Gives one of the GRAMLENS_ERROR constants, or GRAMLENS_OK for NULL.
uint32_t gramlens_error_code(const struct gramlens_error *error);

// Gives the cause and any cure, as a sentence that lives as long as the error. It is never NULL.
const char *gramlens_error_message(const struct gramlens_error *error);

// Makes an observer. `options` and `probe` are as for gramlens_engine_score.
struct gramlens_error *gramlens_observer_new(const struct gramlens_host *host,
                                             const char *options,
                                             const struct gramlens_probe *probe,
                                             struct gramlens_observer **observer);

// Gives the GRAMLENS_READS flags of a block. What a step does not need can be left out.
struct gramlens_error *gramlens_observer_reads(const struct gramlens_observer *observer,
                                               size_t layer,
                                               uint32_t *flags);

// Starts sequence `id` with the first `length` positions of sequence `from`, and copies no row.
struct gramlens_error *gramlens_observer_fork(struct gramlens_observer *observer,
                                              uint64_t from,
                                              uint64_t id,
                                              size_t length);

// Forgets a sequence's positions from `length` on, such as rejected draft tokens.
struct gramlens_error *gramlens_observer_truncate(struct gramlens_observer *observer,
                                                  uint64_t id,
                                                  size_t length);

// Frees a sequence's rows and its id.
struct gramlens_error *gramlens_observer_remove(struct gramlens_observer *observer, uint64_t id);

// Scores a sequence between steps, by the rows so far. It stays, and may go on. `variants` are the
// perturbed sequences to normalize against, and may be none.
struct gramlens_error *gramlens_observer_score(struct gramlens_observer *observer,
                                               const struct gramlens_observed *sequence,
                                               const struct gramlens_observed *variants,
                                               size_t variant_count,
                                               struct gramlens_result **result);

// Begins a step, in which you compute these rows.
struct gramlens_error *gramlens_observer_begin(struct gramlens_observer *observer,
                                               const struct gramlens_segment *segments,
                                               size_t count);

// Takes the residual stream after a block, as [rows, width]. `addend` is NULL, unless you hold the
// stream as a sum of two tensors.
struct gramlens_error *gramlens_observer_states(struct gramlens_observer *observer,
                                                size_t layer,
                                                const struct gramlens_tensor *states,
                                                const struct gramlens_tensor *addend);

// Takes the queries and the keys of a block.
struct gramlens_error *gramlens_observer_attention(struct gramlens_observer *observer,
                                                   size_t layer,
                                                   const struct gramlens_attention *attention);

// Ends the step. Call it also if your pass has failed. A step that lacks a block is taken back.
struct gramlens_error *gramlens_observer_end(struct gramlens_observer *observer);

// Takes the log-probabilities of `count` tokens of a sequence, from `position` on, before any
// temperature. `entropies` are those of their distributions, or NULL.
struct gramlens_error *gramlens_observer_log_probs(struct gramlens_observer *observer,
                                                   uint64_t id,
                                                   size_t position,
                                                   const float *log_probs,
                                                   const float *entropies,
                                                   size_t count);

// Reads a result.
struct gramlens_error *gramlens_result_read(const struct gramlens_result *result,
                                            struct gramlens_contents *contents);

// Makes a scheduler. It keeps its engine alive.
struct gramlens_error *gramlens_scheduler_new(const struct gramlens_engine *engine,
                                              struct gramlens_scheduler **scheduler);

// Submits a question, with the arguments of gramlens_engine_generate. Its events have the `ticket`.
struct gramlens_error *gramlens_scheduler_generate(struct gramlens_scheduler *scheduler,
                                                   const char *question,
                                                   const char *options,
                                                   const struct gramlens_probe *probe,
                                                   uint64_t *ticket);

// Submits a request, with the arguments of gramlens_engine_score. Its one event has the `ticket`.
struct gramlens_error *gramlens_scheduler_score(struct gramlens_scheduler *scheduler,
                                                const char *request,
                                                const char *options,
                                                const struct gramlens_probe *probe,
                                                uint64_t *ticket);

// Takes the next event. If none waits, it first runs one step for all requests.
struct gramlens_error *gramlens_scheduler_next(struct gramlens_scheduler *scheduler,
                                               struct gramlens_event *event);

// Drops a request, which then has no further event. It is no error if the request has ended.
struct gramlens_error *gramlens_scheduler_cancel(struct gramlens_scheduler *scheduler,
                                                 uint64_t ticket);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GRAMLENS_H */
