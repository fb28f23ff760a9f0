from kgd.training.genks import train_genks

if __name__ == "__main__":
    train_genks()
