/* An injected library whose callback does nothing, for measuring the cost of CUPTI itself. */
#include <cupti.h>

static void ignore(void *context, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {}

int InitializeInjection(void) {
    CUpti_SubscriberHandle subscriber;
    return !cuptiSubscribe(&subscriber, ignore, NULL) &&
           !cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
}
