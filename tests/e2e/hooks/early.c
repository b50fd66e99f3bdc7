/* A library whose constructor runs before that of a preloaded one. */
void plugin_run(void);

__attribute__((constructor)) static void early_run(void)
{
    plugin_run();
}
