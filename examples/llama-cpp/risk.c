// Answers questions with llama.cpp, and prints a risk for each answer from llama.cpp's own states.
//
//     cc risk.c $(pkg-config --cflags --libs gramlens llama) -o risk
//     ./risk model.gguf probe.safetensors "Who wrote Emma?" "Where is Lima?"
//
// A line has the risk, a tab, and the answer with its line breaks written as \n. The probe must be
// one of states alone: a combined risk would also need gramlens_observer_log_probs.

#include <gramlens.h>
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTEXT = 2048, MOST_ANSWER_TOKENS = 64, SEQUENCE = 0 };
static const char *const SYSTEM = "You are a helpful assistant.";

static void fail(const char *cause) {
    fprintf(stderr, "risk: %s\n", cause);
    exit(1);
}

static void check(gramlens_error *error) {
    if (error) fail(gramlens_error_message(error));
}

struct tap {
    gramlens_observer *observer;
    float *rows;
    bool is_in_step;
};

static bool reads_states(const struct tap *tap, size_t layer) {
    uint32_t flags;
    check(gramlens_observer_reads(tap->observer, layer, &flags));
    return flags & GRAMLENS_READS_STATES;
}

// llama.cpp first asks whether a tensor is wanted, and calls again once that has been computed.
// Block N's output is named l_out-N.
static bool on_tensor(struct ggml_tensor *tensor, bool is_asking, void *data) {
    struct tap *tap = data;
    size_t layer;
    bool is_wanted = tap->is_in_step && sscanf(tensor->name, "l_out-%zu", &layer) == 1 &&
                     reads_states(tap, layer);
    if (is_asking) return is_wanted;
    if (is_wanted) {
        if (tensor->type != GGML_TYPE_F32) fail("a block's output is not float32");
        // The copy lets this work whichever device llama.cpp runs on.
        ggml_backend_tensor_get(tensor, tap->rows, 0, ggml_nbytes(tensor));
        gramlens_tensor states = {
            .data = tap->rows, .rank = 2, .shape = {tensor->ne[1], tensor->ne[0]}};
        check(gramlens_observer_states(tap->observer, layer, &states, NULL));
    }
    return true;
}

// Runs the tokens from `position` on, as one step of the observer.
static void step(struct llama_context *context, struct tap *tap, const llama_token *tokens,
                 int position, int count, int prompt_length) {
    // The last block computes only the rows that ask for logits.
    bool needs_all = reads_states(tap, llama_model_n_layer(llama_get_model(context)) - 1);
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    for (llama_pos at = position; at < position + count; at++) {
        int32_t index = llama_batch_ext_add_token(batch, SEQUENCE, tokens[at]);
        llama_batch_ext_set_pos(batch, index, &at);
        llama_batch_ext_set_output_logits(batch, index, needs_all || at + 1 == position + count);
    }
    gramlens_segment segment = {
        .id = SEQUENCE, .count = count, .position = position, .response_start = prompt_length};
    check(gramlens_observer_begin(tap->observer, &segment, 1));
    tap->is_in_step = true;
    if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch)) fail("llama.cpp's pass failed");
    tap->is_in_step = false;
    check(gramlens_observer_end(tap->observer));
    llama_batch_ext_free(batch);
}

static int tokenize_prompt(const struct llama_model *model, const char *question, llama_token *to) {
    static char text[16 * CONTEXT];
    struct llama_chat_message messages[] = {{"system", SYSTEM}, {"user", question}};
    const char *template = llama_model_chat_template(model, NULL);
    int length = llama_chat_apply_template(template, messages, 2, true, text, sizeof text);
    if (length < 0 || length > (int)sizeof text) fail("the chat template cannot take the question");
    int most = CONTEXT - MOST_ANSWER_TOKENS;
    int count = llama_tokenize(llama_model_get_vocab(model), text, length, to, most, true, true);
    if (count < 0) fail("the question is too long");
    return count;
}

static void print_answer(const struct llama_vocab *vocabulary, const llama_token *tokens, int count) {
    static char text[256 * MOST_ANSWER_TOKENS];
    int bytes = llama_detokenize(vocabulary, tokens, count, text, sizeof text, false, false);
    for (int at = 0; at < bytes; at++) {
        if (text[at] == '\n') fputs("\\n", stdout);
        else putchar(text[at]);
    }
    putchar('\n');
}

static void answer(struct llama_context *context, struct tap *tap, const char *question) {
    const struct llama_model *model = llama_get_model(context);
    const struct llama_vocab *vocabulary = llama_model_get_vocab(model);
    struct llama_sampler *greedy = llama_sampler_init_greedy();
    llama_token tokens[CONTEXT];
    int prompt_length = tokenize_prompt(model, question, tokens), length = prompt_length;
    step(context, tap, tokens, 0, prompt_length, prompt_length);
    // Each token of the answer is run, also the last of one that is cut off, so that it has a row.
    for (; length < prompt_length + MOST_ANSWER_TOKENS; length++) {
        tokens[length] = llama_sampler_sample(greedy, context, -1);
        if (llama_vocab_is_eog(vocabulary, tokens[length])) break;
        step(context, tap, tokens, length, 1, prompt_length);
    }
    llama_sampler_free(greedy);

    gramlens_observed sequence = {.id = SEQUENCE};
    gramlens_result *result;
    gramlens_contents contents;
    check(gramlens_observer_score(tap->observer, &sequence, NULL, 0, &result));
    check(gramlens_result_read(result, &contents));
    printf("%.6f\t", contents.risk);
    print_answer(vocabulary, tokens + prompt_length, length - prompt_length);

    gramlens_free(result);
    check(gramlens_observer_remove(tap->observer, SEQUENCE));
    llama_memory_clear(llama_get_memory(context), false);
}

int main(int count, char **arguments) {
    if (count < 4) fail("usage: risk MODEL.gguf PROBE QUESTION...");
    llama_backend_init();
    struct llama_model *model =
        llama_model_load_from_file(arguments[1], llama_model_default_params());
    if (!model) fail("llama.cpp cannot load the model");

    gramlens_probe *probe;
    gramlens_host host = {.layers = llama_model_n_layer(model), .width = llama_model_n_embd(model)};
    struct tap tap = {.rows = calloc(CONTEXT * host.width, sizeof(float))};
    if (!tap.rows) fail("there is too little memory");
    check(gramlens_probe_load(arguments[2], NULL, &probe));
    check(gramlens_observer_new(&host, NULL, probe, &tap.observer));

    struct llama_context_params options = llama_context_default_params();
    // A step must be one pass, so llama.cpp may not split the prompt.
    options.n_ctx = options.n_batch = options.n_ubatch = CONTEXT;
    options.cb_eval = on_tensor;
    options.cb_eval_user_data = &tap;
    struct llama_context *context = llama_init_from_model(model, options);
    if (!context) fail("llama.cpp cannot make a context");

    for (int at = 3; at < count; at++) answer(context, &tap, arguments[at]);

    llama_free(context);
    llama_model_free(model);
    gramlens_free(tap.observer);
    gramlens_free(probe);
    free(tap.rows);
}
